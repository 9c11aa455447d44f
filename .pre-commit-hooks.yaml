- id: shapecontracts
  name: shapecontracts
  description: Find shape bugs in PyTorch code without running it
  entry: shapecontracts check
  language: system  # the project's own environment, with its torch and its libraries
  types_or: [python, jupyter]
  require_serial: true  # so that torch is loaded once
