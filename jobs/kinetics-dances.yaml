# The dance classes of Kinetics-400, -600 or -700.
#
#   dancerec run LISTS --videos ROOT --config jobs/kinetics-dances.yaml --out OUT
#
# LISTS is a folder with one release's train and val lists. Its val clips are the test.
preset: default
# Without xclip: X-CLIP was trained on these very clips.
streams: [vision, audio, rhythm, whisper, kinematics, movement]
corpus:
  classes: dance
vision:
  batch_size: 32
audio:
  batch_size: 32
