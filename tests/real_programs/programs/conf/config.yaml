defaults:
  - model: small
  - _self_

seed: 0
seconds: 9
