"""The neural networks. They need only torch and its usual companions, and are imported on use.

The pretrained ones open their publishers' files. They are written out here because importing
transformers takes longer than answering for a clip. tests/test_devices.py compares the two.
"""
