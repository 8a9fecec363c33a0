title: synthetic phantoms
extends: brats
case: Phantom_\d+_\d+
synthetic: true
