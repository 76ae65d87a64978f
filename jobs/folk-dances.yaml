# The protocol of "Graph-based Kernel Representation of Videos for Traditional Dance Recognition".
# It needs no pretrained weights, no sound and no GPU.
#
#   dancerec check CORPUS --config jobs/folk-dances.yaml                   # its Table 1
#   dancerec words-table CORPUS --config jobs/folk-dances.yaml --out OUT   # its Table 2
#   dancerec run CORPUS --config jobs/folk-dances.yaml --out OUT           # a model
#
# CORPUS has one or more long recordings of each dance in train/<dance>/, and others in test/<dance>/.
preset: paper
streams: words
windows:
  length: 100
  overlap: 80
  unit: frames
fusion:
  method: weighted  # with one stream, this leaves the answer to its own SVM
