# adaptive-fs with the packages that parameterise small molecules, which pip cannot install.
name: adaptive-fs
channels: [conda-forge, nodefaults]
dependencies:
  - python>=3.11
  - pip
  - openff-toolkit>=0.18
  - openff-forcefields>=2026.01
  - openff-nagl
  - openmmforcefields>=0.16
  # The charge model is small, and PyTorch's GPU build is not.
  - pytorch=*=cpu*
  - pip: [.]
