split_parts:
  train:
  - train-00000.tar
  val: []
  test: []
exclude: []
