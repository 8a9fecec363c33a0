title: synthetic phantoms
extends: brats
case: (?P<patient>Phantom_\d+_\d+)(?:_v\d+)?
synthetic: true
