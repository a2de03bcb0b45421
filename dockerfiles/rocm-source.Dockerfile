# A ROCm release with onnxruntime built from source, which keeps its unit tests. The build takes hours.
# releases.yaml has the arguments of each release.
ARG BASE_IMAGE
FROM ${BASE_IMAGE}

ARG ROCM_PACKAGES="migraphx migraphx-dev half" BUILD_PACKAGES="build-essential locales patch python3-dev"
ARG ROCM_KEY_URL=https://repo.radeon.com/rocm/rocm.gpg.key
COPY apt_install.sh /opt/dlm/
# Some of the unit tests ask for the locale en_US.UTF-8.
RUN sh /opt/dlm/apt_install.sh ca-certificates git python3-venv ${BUILD_PACKAGES} ${ROCM_PACKAGES} \
    && if command -v localedef; then localedef -i en_US -f UTF-8 en_US.UTF-8 || true; fi

ENV PATH=/opt/dlm/venv/bin:/opt/rocm/bin:${PATH} PYTHONPATH=/opt/rocm/lib \
    LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+${LD_LIBRARY_PATH}:}/opt/rocm/lib \
    ORT_SOURCE_DIR=/opt/onnxruntime ORT_TEST_DIR=/opt/onnxruntime/build/Linux/Release

# Ubuntu 22.04's CMake is too old for onnxruntime, and CMake 4 refuses its older dependencies.
ARG BUILD_REQUIREMENTS="cmake>=3.28,<4 flatbuffers jinja2 numpy==1.26.4 packaging protobuf psutil setuptools wheel"
RUN python3 -m venv /opt/dlm/venv && pip install --no-cache-dir ${BUILD_REQUIREMENTS}

# ORT_REF is a branch, a tag or a commit.
ARG ORT_REPOSITORY=https://github.com/ROCm/onnxruntime.git ORT_REF
RUN git init --quiet "${ORT_SOURCE_DIR}" && cd "${ORT_SOURCE_DIR}" \
    && git fetch --depth 1 "${ORT_REPOSITORY}" "${ORT_REF}" && git checkout --quiet FETCH_HEAD && rm .git/FETCH_HEAD

# GitLab's archive of this Eigen commit no longer has the checksum that the branches up to 6.3 expect. The 6.4 branch
# takes the same commit from a mirror: https://github.com/microsoft/onnxruntime/issues/24861
RUN commit=e7248b26a1ed53fa030c5c459f7ea095dfd276ac checksum=61418a349000ba7744a3ad03cf5071f22ebf860a \
    && mirror="https://github.com/eigen-mirror/eigen/archive/${commit}/eigen-${commit}.zip" \
    && sed -i "s|^eigen;https://gitlab.com/.*/eigen-${commit}.zip;.*|eigen;${mirror};${checksum}|" \
        "${ORT_SOURCE_DIR}/cmake/deps.txt"

# GPU_ARCHITECTURES, such as "gfx90a;gfx942", shortens the build. PARALLEL=0 uses every core.
ARG ORT_PROVIDERS="migraphx rocm" GPU_ARCHITECTURES PARALLEL=0 ORT_BUILD_OPTIONS
RUN cd "${ORT_SOURCE_DIR}" \
    && case " ${ORT_PROVIDERS} " in *" rocm "*) \
        rocm="--use_rocm --rocm_home /opt/rocm --rocm_version=$(cut -d- -f1 /opt/rocm/.info/version)";; esac \
    && CXXFLAGS=-D__HIP_PLATFORM_AMD__=1 ./build.sh --config Release --update --build --build_wheel --skip_tests \
        --allow_running_as_root --parallel "${PARALLEL}" --use_migraphx --migraphx_home /opt/rocm ${rocm-} \
        ${ORT_BUILD_OPTIONS} --cmake_extra_defines CMAKE_HIP_COMPILER=/opt/rocm/llvm/bin/clang++ \
        ${GPU_ARCHITECTURES:+"CMAKE_HIP_ARCHITECTURES=${GPU_ARCHITECTURES}"} \
    && test -x "${ORT_TEST_DIR}/onnxruntime_test_all" \
    && pip install --no-cache-dir "${ORT_TEST_DIR}"/dist/*.whl "numpy<2" \
    && find build -name '*.o' -delete && chmod -R a+rX . && chmod 1777 "${ORT_TEST_DIR}"

# Further pip requirements, one a line. They come last, so that releases which differ only in them share the build.
ARG REQUIREMENTS
COPY install.py *.whl /opt/dlm/
RUN [ -z "${REQUIREMENTS}" ] || python3 /opt/dlm/install.py
