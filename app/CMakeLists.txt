hexane_library(hexane_app mask.cc mask.h PUBLIC hexane_compare hexane_device)
