# Any task of the Medical Segmentation Decathlon. Channels and labels come from its dataset.json.
title: a Medical Segmentation Decathlon task
layout: decathlon
