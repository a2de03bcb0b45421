# Checks or installs what a bundled tool needs, inside the model's container. Argument: the tool's name.
set -e

has() {
    command -v "$1" >/dev/null
}

lacks() {
    echo "error: the tool $1 needs $2, which the image lacks" >&2
    exit 1
}

build_rpd() {
    if has apt-get; then
        apt-get update -q
        DEBIAN_FRONTEND=noninteractive apt-get install -q -y build-essential git libfmt-dev libsqlite3-dev \
            nlohmann-json3-dev python3-pip sqlite3 xxd
    else
        yum install -y fmt-devel gcc-c++ git json-devel make python3-pip sqlite-devel vim-common
    fi
    git clone --depth 1 -- "${RPD_URL:-https://github.com/ROCm/rocmProfileData.git}" /tmp/rocmProfileData
    make -C /tmp/rocmProfileData
    make -C /tmp/rocmProfileData install
}

report_therock() {
    local root=${ROCM_PATH:-/opt/rocm}
    has rocm-sdk && root=$(rocm-sdk path --root 2>/dev/null || echo "$root")
    if has rocm-sdk || [ -e "$root/share/therock" ]; then
        echo "ROCm in $root is a TheRock build"
    elif [ -d "$root" ]; then
        echo "ROCm in $root is not a TheRock build"
    else
        echo "there is no ROCm in $root, and no TheRock package"
    fi
}

export PATH=$PATH:${ROCM_PATH:-/opt/rocm}/bin
case $1 in
    rocprofv3_*) has rocprofv3 || lacks "$1" rocprofv3 ;;
    rocprof | rocprof_*) has rocprofv3 || has rocprof || lacks "$1" "rocprofv3 or rocprof" ;;
    rpd) has runTracer.sh || build_rpd ;;
    rocm_trace_lite*)
        # The wheel that madengine installs. PyPI has none.
        wheel=https://github.com/sunway513/rocm-trace-lite/releases/download/v0.3.3/rocm_trace_lite-0.3.3-py3-none-linux_x86_64.whl
        has rtl || python3 -m pip install "${ROCM_TRACE_LITE_WHEEL_URL:-$wheel}"
        ;;
    *_trace) has python3 || lacks "$1" python3 ;;
    therock_check) report_therock ;;
esac
