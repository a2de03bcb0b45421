# A ROCm release from 7.13, which AMD builds with TheRock. The base has ROCm, and MIGraphX and onnxruntime are wheels.
# releases.yaml has the arguments of each release.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

ARG ROCM_PACKAGES ROCM_KEY_URL=https://stable.repo.amd.com/rocm/gpg/packages.gpg
COPY apt_install.sh /opt/dlm/
RUN if [ -n "${ROCM_PACKAGES}" ] || ! python3 -c 'import ensurepip' 2>/dev/null; then \
        sh /opt/dlm/apt_install.sh ca-certificates python3-venv ${ROCM_PACKAGES}; fi

ARG REQUIREMENTS WHEEL_URL
COPY install.py link_libraries.py *.whl /opt/dlm/
RUN python3 -m venv /opt/dlm/venv && /opt/dlm/venv/bin/python /opt/dlm/install.py
RUN /opt/dlm/venv/bin/python /opt/dlm/link_libraries.py /opt/dlm

# The wheels do not find ROCm's libraries, or each other's: https://github.com/ROCm/AMDMIGraphX/issues/5235
ENV ROCM_PATH=/opt/dlm/rocm PATH=/opt/dlm/venv/bin:/opt/dlm/rocm/bin:${PATH} \
    LD_LIBRARY_PATH=/opt/dlm/onnxruntime:/opt/dlm/migraphx:/opt/dlm/rocm/lib${LD_LIBRARY_PATH:+:${LD_LIBRARY_PATH}}
