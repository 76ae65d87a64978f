# The recipe of "Multimodal Dance Recognition" on Let's Dance. It wants GPUs.
#
#   dancerec run LISTS --videos ROOT --config jobs/lets-dance.yaml --out OUT
#
# LISTS is the folder with train.csv, test.csv and val.csv of wysoczanska/Dance-Recognition.
# ROOT holds videos named after the clips, or the published rgb/, flow_png/ and densepose/ images
# with a sound file named after each clip.
preset: paper
corpus:
  rename:
    latin: salsa
  published_images: true

# The accuracies in the paper's Table 2, shown beside the run's own.
published:
  vision: 0.583
  audio: 0.691
  average: 0.741
  svm: 0.770

# For the report's map. The other classes are "the rest".
families:
  standard: [foxtrot, quickstep, tango, waltz]
  Latin: [cha, jive, pasodoble, rumba, samba, salsa]
