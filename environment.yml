name: geodtm
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python>=3.9
  - pytorch>=2.0
  - pytorch3d>=0.7.4
  - open3d>=0.19
  - kornia>=0.7.1
  - numpy>=1.26
  - numba>=0.60
  - scipy>=1.13
  - scikit-image>=0.24
  - pillow>=11.3
  - matplotlib-base>=3.9
  - hydra-core>=1.3.2,<1.4
  - omegaconf>=2.3
  - pydantic>=2.11
  - pyyaml>=6.0.2
  - safetensors>=0.6
  - trimesh>=4.6
  - lightning>=2.3.3
  - typer>=0.16
  - rich>=14.1
  - filelock>=3.19
  - pytest>=8.4
  - hypothesis>=6.138
  # torch-scatter and torch-cluster are compiled against the torch above, which newer pips hide from the build.
  # They get CUDA kernels only where nvcc is installed.
  - cxx-compiler
  - pip<25.3
  - setuptools>=80
  - wheel
  - pip:
      - torch-scatter==2.1.2
      - torch-cluster==1.6.3
      - opencv-python-headless==4.11.* # later ones would replace the NumPy that torch was built with
      - --prefer-binary
      - rosbags>=0.9.23
      - mcap>=1.7
      - av>=15.1
      - pyrealsense2>=2.56; sys_platform != "darwin" and python_version < "3.14"
      - -e . # and with it the rest of requirements.txt
