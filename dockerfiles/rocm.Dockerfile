# A ROCm release up to 7.2: MIGraphX from the base's own apt source, and AMD's onnxruntime wheel.
# releases.yaml has the arguments of each release.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

ARG ROCM_PACKAGES="migraphx migraphx-dev half" ROCM_KEY_URL=https://repo.radeon.com/rocm/rocm.gpg.key
COPY apt_install.sh /opt/dlm/
RUN sh /opt/dlm/apt_install.sh python3-venv ${ROCM_PACKAGES}

ARG PYTHON=python3 REQUIREMENTS="numpy<2" WHEEL_URL
COPY install.py *.whl /opt/dlm/
RUN "${PYTHON}" -m venv /opt/dlm/venv && /opt/dlm/venv/bin/python /opt/dlm/install.py

# MIGraphX's Python module lies among its libraries.
ENV PATH=/opt/dlm/venv/bin:/opt/rocm/bin:${PATH} PYTHONPATH=/opt/rocm/lib \
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}/opt/rocm/lib
