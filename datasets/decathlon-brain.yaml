# Task01_BrainTumour, under BraTS's names for channels and regions. Its label values are not BraTS's.
title: Decathlon Task01_BrainTumour
extends: decathlon
channels: {t1: [T1w, T1], t1ce: [t1gd, T1ce], t2: [T2w, T2], flair: FLAIR}
labels: {1: edema, 2: non-enhancing tumor, 3: enhancing tumour}
regions: {WT: [1, 2, 3], TC: [2, 3], ET: [3]}
