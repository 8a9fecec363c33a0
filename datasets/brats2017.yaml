title: BraTS 2017
extends: brats
case: Brats17_.+
