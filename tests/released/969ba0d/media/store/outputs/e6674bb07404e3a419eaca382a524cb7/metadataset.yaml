__module__: megatron.energon
__class__: MetadatasetV2
splits:
  train:
    blend:
    - path: ../c09308bb2592f1295d95a08a81cfe0b4
      weight: 1.0
      subflavors:
        source: photos
    - path: ../b4c3f8e84f6bbda8d4066d3d28e67e20
      weight: 1.0
      subflavors:
        source: sounds
