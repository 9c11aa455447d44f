- id: shapecontracts
  name: shapecontracts
  description: Find shape bugs in PyTorch code without running it
  entry: shapecontracts check
  language: python
  types: [python]
  require_serial: true  # so that torch is loaded once
