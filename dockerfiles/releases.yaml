# The built-in releases. An entry takes the keys of a suite's `releases:`; paths are relative to this file.
# REQUIREMENTS holds one pip requirement a line. There and in WHEEL_URL, {python} stands for the tag of the base image's
# Python, such as cp310.
#
# `verification` says what is known of the addresses in each argument:
#   verified     they were fetched, and the image was built from them
#   vendor-docs  seen in AMD's own documents or repositories, or on onnxruntime's page for the provider
#   third-party  seen only in other people's files
#   pattern      they only follow the pattern of other releases
#   doubtful     likewise, and a search found no sign that AMD published them
#
# `archs` lists what a release's libraries are built for, which is more than AMD supports. Up to 7.2 that is rocBLAS's
# TARGET_LIST_ROCM_* (its CMakeLists.txt), since rocBLAS aborts on any other GPU. From 7.13 it is the device packages
# in TheRock's RELEASES.md, with gfx1250 from its cmake/therock_amdgpu_targets.cmake.

cpu:
  dockerfile: cpu.Dockerfile
  args:
    BASE_IMAGE: python:3.12-slim-bookworm
    REQUIREMENTS: onnxruntime==1.23.2
  verification: {BASE_IMAGE: third-party}

cuda:
  dockerfile: cuda.Dockerfile
  gpu: nvidia
  provides: [cuda]
  args:
    BASE_IMAGE: nvidia/cuda:12.8.1-cudnn-runtime-ubuntu24.04
    REQUIREMENTS: onnxruntime-gpu==1.23.2
  verification: {BASE_IMAGE: third-party}

# Debian's MIGraphX, on its reference target: it needs no GPU. Only the image has the driver.
migraphx-ref:
  builtin: migraphx-ref
  <<: &reference-target
    engine: migraphx
    target: ref
    provides: [migraphx]
    args:
      BASE_IMAGE: debian:sid-slim
    verification: {BASE_IMAGE: third-party}
migraphx-ref-image:
  <<: *reference-target
  dockerfile: migraphx-ref.Dockerfile
  provides: [migraphx, migraphx-driver]

# AMD's wheels. onnxruntime before 1.19 needs numpy 1, and nobody vouches for AMD's later builds on numpy 2. The wheel
# chooses which numpy 1, since 6.2's demands the one that it was built with (ROCm/onnxruntime commit 78dc908ff).
# The wheels of 6.0 and 6.1 have a file name that pip refuses; install.py renames them.
rocm-6.0: &rocm-6-0
  <<: &both-providers
    dockerfile: rocm.Dockerfile
    gpu: amd
    provides: [migraphx, migraphx-driver, migraphx-ep, rocm-ep]
  rocm: "6.0.2"
  archs: &archs-6-0
    [gfx900, gfx906, gfx908, gfx90a, gfx940, gfx941, gfx942, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101, gfx1102]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.0.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.0.2/onnxruntime_rocm-inference-1.17.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}
rocm-6.0.2: *rocm-6-0

rocm-6.1: &rocm-6-1
  <<: *both-providers
  rocm: "6.1.0"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.1/onnxruntime_rocm-inference-1.17.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}
rocm-6.1.0: *rocm-6-1

# No rocm/dev-ubuntu image of 6.1.3 is known. The first Python in this one is conda's, so Ubuntu's is named.
rocm-6.1.3:
  <<: *both-providers
  rocm: "6.1.3"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/pytorch:rocm6.1.3_ubuntu22.04_py3.10_pytorch_release-2.1.2
    PYTHON: /usr/bin/python3
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.1.3/onnxruntime_rocm-1.17.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-6.2: &rocm-6-2
  <<: *both-providers
  rocm: "6.2.0"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.2/onnxruntime_rocm-1.18.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: vendor-docs, WHEEL_URL: vendor-docs}
rocm-6.2.0: *rocm-6-2

rocm-6.2.4:
  <<: *both-providers
  rocm: "6.2.4"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.2.4-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.2.4/onnxruntime_rocm-1.18.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-6.3: &rocm-6-3
  <<: *both-providers
  rocm: "6.3.1"
  archs: &archs-6-3
    [gfx900, gfx906, gfx908, gfx90a, gfx940, gfx941, gfx942, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101, gfx1102,
     gfx1200, gfx1201]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.3.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.3.1/onnxruntime_rocm-1.19.0-{python}-{python}-linux_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: vendor-docs, WHEEL_URL: vendor-docs}
rocm-6.3.1: *rocm-6-3

rocm-6.4: &rocm-6-4
  <<: *both-providers
  rocm: "6.4.1"
  archs: &archs-6-4
    [gfx900, gfx906, gfx908, gfx90a, gfx940, gfx941, gfx942, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101, gfx1102,
     gfx1151, gfx1200, gfx1201]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1/onnxruntime_rocm-1.21.0-{python}-{python}-manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: vendor-docs, WHEEL_URL: vendor-docs}
rocm-6.4.1: *rocm-6-4

rocm-6.4.2:
  <<: *both-providers
  rocm: "6.4.2"
  archs: *archs-6-4
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.2/onnxruntime_rocm-1.21.0-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-6.4.3:
  <<: *both-providers
  rocm: "6.4.3"
  archs: *archs-6-4
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.3-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.3/onnxruntime_rocm-1.21.0-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-6.4.4:
  <<: *both-providers
  rocm: "6.4.4"
  archs: *archs-6-4
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.4-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.4/onnxruntime_rocm-1.21.0-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-7.0: &rocm-7-0
  <<: *both-providers
  rocm: "7.0.0"
  archs: &archs-7-0
    [gfx900, gfx906, gfx908, gfx90a, gfx942, gfx950, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101, gfx1102, gfx1150,
     gfx1151, gfx1200, gfx1201]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.0-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.0/onnxruntime_rocm-1.22.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}
rocm-7.0.0: *rocm-7-0

# No wheel of its own is known, so it takes 7.0's, which is for the same MIGraphX.
rocm-7.0.1:
  <<: *both-providers
  rocm: "7.0.1"
  archs: *archs-7-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.0.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.0/onnxruntime_rocm-1.22.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-7.0.2:
  <<: *both-providers
  rocm: "7.0.2"
  archs: *archs-7-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.0.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.0.2/onnxruntime_rocm-1.22.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: third-party}

# From 7.1 the wheel has another name, and no ROCm provider.
rocm-7.1: &rocm-7-1
  <<: &migraphx-provider
    dockerfile: rocm.Dockerfile
    gpu: amd
    provides: [migraphx, migraphx-driver, migraphx-ep]
  rocm: "7.1.0"
  archs: &archs-7-1
    [gfx900, gfx906, gfx908, gfx90a, gfx942, gfx950, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101, gfx1102, gfx1103,
     gfx1150, gfx1151, gfx1200, gfx1201]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.1/onnxruntime_migraphx-1.23.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}
rocm-7.1.0: *rocm-7-1

# Its own wheel is gone (https://github.com/microsoft/onnxruntime/pull/32159). 7.1's is the same version.
rocm-7.1.1:
  <<: *migraphx-provider
  rocm: "7.1.1"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.1.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.1/onnxruntime_migraphx-1.23.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-7.2: &rocm-7-2
  <<: *migraphx-provider
  rocm: "7.2.0"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2/onnxruntime_migraphx-1.23.2-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}
rocm-7.2.0: *rocm-7-2

rocm-7.2.1:
  <<: *migraphx-provider
  rocm: "7.2.1"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2.1-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2.1/onnxruntime_migraphx-1.23.2-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs}

rocm-7.2.2:
  <<: *migraphx-provider
  rocm: "7.2.2"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2.2-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2.2/onnxruntime_migraphx-1.23.2-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: third-party}

rocm-7.2.3:
  <<: *migraphx-provider
  rocm: "7.2.3"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2.3-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2.3/onnxruntime_migraphx-1.23.2-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: third-party}

rocm-7.2.4:
  <<: *migraphx-provider
  rocm: "7.2.4"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2.4-complete
    WHEEL_URL: https://repo.radeon.com/rocm/manylinux/rocm-rel-7.2.4/onnxruntime_migraphx-1.23.2-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: numpy<2
  verification: {BASE_IMAGE: third-party, WHEEL_URL: third-party}

# From 7.13 ROCm is built by TheRock, and MIGraphX is a wheel too. The addresses are those of AMD's guides:
# https://rocm.docs.amd.com/projects/ai-ecosystem/en/latest/inference/onnxruntime.html and migraphx.html beside it.
# Those guides and AMD's images start at 7.14, so 7.13 most likely needs a base and wheels of the user's own.
rocm-7.13: &rocm-7-13
  <<: &therock
    dockerfile: rocm-therock.Dockerfile
    gpu: amd
    provides: [migraphx, migraphx-driver, migraphx-ep]
  rocm: "7.13.0"
  archs: &archs-7-13
    [gfx900, gfx906, gfx908, gfx90a, gfx942, gfx950, gfx1010, gfx1011, gfx1012, gfx1030, gfx1031, gfx1032, gfx1033,
     gfx1034, gfx1035, gfx1036, gfx1100, gfx1101, gfx1102, gfx1103, gfx1150, gfx1151, gfx1152, gfx1153, gfx1200,
     gfx1201]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.13.0-full
    ROCM_KEY_URL: https://repo.amd.com/rocm/packages/gpg/rocm.gpg
    WHEEL_URL: https://rocm.frameworks.amd.com/whl-multi-arch/onnxruntime-migraphx/onnxruntime_migraphx-1.23.2%2Brocm7.13.0-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: |-
      https://rocm.frameworks.amd.com/whl-multi-arch/migraphx/migraphx-2.16.0%2Brocm7.13.0-{python}-none-manylinux_2_28_x86_64.whl
  verification: {BASE_IMAGE: doubtful, WHEEL_URL: doubtful, REQUIREMENTS: doubtful}
rocm-7.13.0: *rocm-7-13

rocm-7.14.0:
  <<: *therock
  rocm: "7.14.0"
  archs: &archs-7-14
    [gfx900, gfx906, gfx908, gfx90a, gfx942, gfx950, gfx1010, gfx1011, gfx1012, gfx1030, gfx1031, gfx1032, gfx1033,
     gfx1034, gfx1035, gfx1036, gfx1100, gfx1101, gfx1102, gfx1103, gfx1150, gfx1151, gfx1152, gfx1153, gfx1200,
     gfx1201, gfx1250]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.14.0-full
    ROCM_KEY_URL: https://repo.amd.com/rocm/packages/gpg/rocm.gpg
    WHEEL_URL: https://rocm.frameworks.amd.com/whl-multi-arch/onnxruntime-migraphx/onnxruntime_migraphx-1.23.2%2Brocm7.14.0-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: |-
      https://rocm.frameworks.amd.com/whl-multi-arch/migraphx/migraphx-2.16.0%2Brocm7.14.0-{python}-none-manylinux_2_28_x86_64.whl
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs, REQUIREMENTS: vendor-docs}

rocm-7.14: &rocm-7-14
  <<: *therock
  rocm: "7.14.1"
  archs: *archs-7-14
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.14.1-full
    ROCM_KEY_URL: https://repo.amd.com/rocm/packages/gpg/rocm.gpg
    WHEEL_URL: https://rocm.frameworks.amd.com/whl-multi-arch/onnxruntime-migraphx/onnxruntime_migraphx-1.23.2%2Brocm7.14.1-{python}-{python}-manylinux_2_27_x86_64.manylinux_2_28_x86_64.whl
    REQUIREMENTS: |-
      --extra-index-url https://rocm.frameworks.amd.com/whl-multi-arch/
      migraphx==2.16.0+rocm7.14.1
      https://rocm.frameworks.amd.com/whl-multi-arch/migraphx/migraphx_libs-2.16.0%2Brocm7.14.1-py3-none-manylinux_2_28_x86_64.whl
  verification: {BASE_IMAGE: third-party, WHEEL_URL: vendor-docs, REQUIREMENTS: vendor-docs}
rocm-7.14.1: *rocm-7-14

# From 10.0 the provider is a plug-in for the plain onnxruntime. Each of AMD's wheels is pinned with its +rocm part:
# the plug-in is 1.0.0 in every release, and pip's default index has an empty project of the same name.
# The empty WHEEL_URL lets DLM_WHEEL_URL apply.
rocm-10.0: &rocm-10-0
  <<: *therock
  rocm: "10.0.0"
  archs: *archs-7-14
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:10.0.0-full
    WHEEL_URL: ""
    REQUIREMENTS: |-
      --extra-index-url https://stable.repo.amd.com/rocm/migraphx/whl-next/
      --extra-index-url https://stable.repo.amd.com/rocm/onnxruntime/whl-next/
      migraphx==2.17.0+rocm10.0.0
      migraphx-libs==2.17.0+rocm10.0.0
      onnxruntime==1.29.0
      onnxruntime-ep-migraphx==1.0.0+rocm10.0.0
  verification: {BASE_IMAGE: third-party, REQUIREMENTS: vendor-docs}
rocm-10.0.0: *rocm-10-0

rocm-10.1: &rocm-10-1
  <<: *therock
  rocm: "10.1.0"
  archs: *archs-7-14
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:10.1.0-full
    WHEEL_URL: ""
    REQUIREMENTS: |-
      --extra-index-url https://stable.repo.amd.com/rocm/migraphx/whl-next/
      --extra-index-url https://stable.repo.amd.com/rocm/onnxruntime/whl-next/
      migraphx==2.18.0+rocm10.1.0
      migraphx-libs==2.18.0+rocm10.1.0
      onnxruntime==1.29.0
      onnxruntime-ep-migraphx==1.0.0+rocm10.1.0
  verification: {BASE_IMAGE: third-party, REQUIREMENTS: vendor-docs}
rocm-10.1.0: *rocm-10-1

rocm-10.2: &rocm-10-2
  <<: *therock
  rocm: "10.2.0"
  archs: *archs-7-14
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:10.2.0-full
    WHEEL_URL: ""
    REQUIREMENTS: |-
      --extra-index-url https://stable.repo.amd.com/rocm/migraphx/whl-next/
      --extra-index-url https://stable.repo.amd.com/rocm/onnxruntime/whl-next/
      migraphx==2.19.0+rocm10.2.0
      migraphx-libs==2.19.0+rocm10.2.0
      onnxruntime==1.29.*
      onnxruntime-ep-migraphx==1.0.0+rocm10.2.0
  verification: {BASE_IMAGE: third-party, REQUIREMENTS: vendor-docs}
rocm-10.2.0: *rocm-10-2

# Builds from AMD's branch of onnxruntime. They take hours, and keep the unit tests. 5.7 has no wheel, so it is one.
rocm-5.7-source: &rocm-5-7-source
  <<: &both-from-source
    dockerfile: rocm-source.Dockerfile
    gpu: amd
    provides: [migraphx, migraphx-driver, migraphx-ep, rocm-ep, ort-tests]
  rocm: "5.7.1"
  archs: &archs-5-7
    [gfx803, gfx900, gfx906, gfx908, gfx90a, gfx940, gfx941, gfx942, gfx1010, gfx1012, gfx1030, gfx1100, gfx1101,
     gfx1102]
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:5.7.1-complete
    ORT_REF: rocm5.7_internal_testing_eigen-3.4.zip_hash
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: vendor-docs, ORT_REF: vendor-docs}
rocm-5.7: *rocm-5-7-source
rocm-5.7.1: *rocm-5-7-source

rocm-6.0-source:
  <<: *both-from-source
  rocm: "6.0.2"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.0.2-complete
    ORT_REF: rocm6.0_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: third-party, ORT_REF: vendor-docs}

rocm-6.1-source:
  <<: *both-from-source
  rocm: "6.1.0"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.1-complete
    ORT_REF: rocm6.1_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: third-party, ORT_REF: vendor-docs}

rocm-6.2-source:
  <<: *both-from-source
  rocm: "6.2.0"
  archs: *archs-6-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.2-complete
    ORT_REF: rocm6.2_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: vendor-docs, ORT_REF: vendor-docs}

rocm-6.3-source:
  <<: *both-from-source
  rocm: "6.3.1"
  archs: *archs-6-3
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.3.1-complete
    ORT_REF: rocm6.3_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: vendor-docs, ORT_REF: vendor-docs}

rocm-6.4-source:
  <<: *both-from-source
  rocm: "6.4.1"
  archs: *archs-6-4
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.1-complete
    ORT_REF: rocm6.4_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: vendor-docs, ORT_REF: vendor-docs}

# With AMD's PyTorch, for onnxruntime's parity tests. They export each model, which takes onnx.
rocm-6.4-source-pytorch:
  <<: *both-from-source
  provides: [migraphx, migraphx-driver, migraphx-ep, rocm-ep, ort-tests, pytorch]
  rocm: "6.4.1"
  archs: *archs-6-4
  args:
    BASE_IMAGE: rocm/dev-ubuntu-22.04:6.4.1-complete
    ORT_REF: rocm6.4_internal_testing
    ORT_PROVIDERS: migraphx rocm
    REQUIREMENTS: |-
      https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1/torch-2.6.0%2Brocm6.4.1.git1ded221d-{python}-{python}-linux_x86_64.whl
      https://repo.radeon.com/rocm/manylinux/rocm-rel-6.4.1/pytorch_triton_rocm-3.2.0%2Brocm6.4.1.git6da9e660-{python}-{python}-linux_x86_64.whl
      onnx==1.17.0
      numpy<2
  verification: {BASE_IMAGE: vendor-docs, ORT_REF: vendor-docs, REQUIREMENTS: third-party}

rocm-7.0-source:
  <<: *both-from-source
  rocm: "7.0.0"
  archs: *archs-7-0
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.0-complete
    ORT_REF: rocm7.0_internal_testing
    ORT_PROVIDERS: migraphx rocm
  verification: {BASE_IMAGE: third-party, ORT_REF: vendor-docs}

rocm-7.1-source:
  <<: &migraphx-from-source
    dockerfile: rocm-source.Dockerfile
    gpu: amd
    provides: [migraphx, migraphx-driver, migraphx-ep, ort-tests]
  rocm: "7.1.0"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.1-complete
    ORT_REF: rocm7.1_internal_testing
    ORT_PROVIDERS: migraphx
  verification: {BASE_IMAGE: third-party, ORT_REF: vendor-docs}

# No branch of AMD's is known for 7.2. This is the commit that MIGraphX 7.2 is tested with (test/onnx/.onnxrt-commit).
rocm-7.2-source:
  <<: *migraphx-from-source
  rocm: "7.2.0"
  archs: *archs-7-1
  args:
    BASE_IMAGE: rocm/dev-ubuntu-24.04:7.2-complete
    ORT_REPOSITORY: https://github.com/microsoft/onnxruntime.git
    ORT_REF: 4665804592d1ae341094b93c0717b1c1c6656559
    ORT_PROVIDERS: migraphx
  verification: {BASE_IMAGE: third-party, ORT_REF: vendor-docs}
