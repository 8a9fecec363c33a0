title: BraTS 2018
extends: brats
case: Brats18_.+
