name: geodtm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.9
  - pytorch>=2.0
  - pytorch3d>=0.7.4
  - open3d>=0.19
  - kornia>=0.7
  - numpy>=1.24
  - numba>=0.60
  - scipy>=1.11
  - pillow>=10.1
  - matplotlib-base>=3.7
  - hydra-core>=1.3
  - pyyaml>=6
  - safetensors>=0.4
  - lightning>=2.3
  - typer>=0.12
  - rich>=13
  - pytest>=8
  - hypothesis>=6.100
  # torch-scatter and torch-cluster are compiled against the torch above, which newer pips hide from the build.
  - cxx-compiler
  - pip<25.3
  - setuptools
  - wheel
  - pip:
      - torch-scatter==2.1.2
      - torch-cluster==1.6.3
      - google-crc32c>=1.5
      - imageio-ffmpeg>=0.5
      - mujoco>=3.2,<3.4; python_version < "3.10"
      - mujoco>=3.2; python_version >= "3.10"
      - -e .
