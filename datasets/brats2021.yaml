title: BraTS 2021
extends: brats
case: BraTS2021_\d+
