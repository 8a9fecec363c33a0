title: BraTS 2020
extends: brats
case: BraTS20_.+
