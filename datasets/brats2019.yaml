title: BraTS 2019
extends: brats
case: BraTS19_.+
