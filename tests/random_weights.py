"""Random weights of the right shapes, for running code whose real weights are out of reach."""

import safetensors.torch
import torch
from torchvision.models import Inception3, detection, optical_flow


def write_raft_and_rcnn(folder):
    torch.manual_seed(0)
    torch.save(optical_flow.raft_large().state_dict(), folder / "raft-large.pth")
    rcnn = detection.keypointrcnn_resnet50_fpn(weights_backbone=None).state_dict()
    rcnn["roi_heads.box_predictor.cls_score.bias"][1] = 6  # so that it finds people
    for name in rcnn:
        if name.endswith("bn3.weight"):
            rcnn[name].zero_()  # or activations overflow, since its batch norm is frozen
    torch.save(rcnn, folder / "keypoint-rcnn.pth")


def write_inception(folder):
    (folder / "inception-v3").mkdir()
    network = Inception3(aux_logits=False, init_weights=False)
    safetensors.torch.save_file(network.state_dict(), folder / "inception-v3/model.safetensors")
