# Runs a MAD model inside its container, step by step, in madengine's order. The first step that fails ends it.
# Arguments: WORK_FOLDER STEP..., where each step is a word of the `case` below and that word's arguments.
# An ARGS is bash code, as it is under madengine. Nothing else is: no name or path is ever interpreted.
workspace=$PWD
work=$workspace/$1
shift

mark() {
    printf '\n[dlm] %s\n' "$*"
}

# in_folder FOLDER ARGS COMMAND...
in_folder() {
    (cd "$1" && exec bash -c "\"\$@\" $2" bash "${@:3}")
}

# clone URL CRED. The password stays in the environment, where no log or process list shows it.
clone() {
    local url=$1 key options=()
    if [ -n "$2" ]; then
        DLM_GIT_USER=$(printenv "$2_USERNAME")
        DLM_GIT_PASSWORD=$(printenv "$2_PASSWORD")
        key=$(printenv "$2_SSH_KEY_FILE")
        export DLM_GIT_USER DLM_GIT_PASSWORD
        local answer='printf "username=%s\npassword=%s\n" "$DLM_GIT_USER" "$DLM_GIT_PASSWORD"'
        options+=(-c "credential.helper=!answer() { $answer; }; answer")
        if [ -n "$key" ]; then
            [[ $key = [/~]* ]] || key=$workspace/$key
            local ssh=(ssh -i "$key" -o IdentitiesOnly=yes -o StrictHostKeyChecking=accept-new)
            options+=(-c "core.sshCommand=$(printf '%q ' "${ssh[@]}" ${DLM_GIT_USER:+-l "$DLM_GIT_USER"})")
        fi
    fi
    GIT_TERMINAL_PROMPT=0 git "${options[@]}" clone --recurse-submodules -- "$url" "$work" || return
    mark commit "$(git -C "$work" rev-parse HEAD)"
}

# copy FOLDER, which may be the whole workspace.
copy() {
    [ -d "./$1" ] || { echo "error: $1 is a link that leads out of the project" >&2 && return 1; }
    shopt -s dotglob nullglob
    for path in "./$1"/*; do
        [[ $path -ef $work || $path = */.git || $path = */credential.json ]] && continue
        cp -fLR --preserve=mode,timestamps "$path" "$work/" || return
    done
}

export ROCM_PATH=${MAD_ROCM_PATH:-${ROCM_PATH:-${ROCM_HOME:-/opt/rocm}}}
if [ -z "$MAD_SYSTEM_HIP_VERSION" ] && [ -r "$ROCM_PATH/.info/version" ]; then
    IFS=.- read -r major minor _ <"$ROCM_PATH/.info/version"
    export MAD_SYSTEM_HIP_VERSION=$major.$minor
fi
# The workspace belongs to the caller, and git refuses root another user's repository.
git config --global --add safe.directory '*' 2>/dev/null
mkdir -p "$work" || exit

while [ $# -gt 0 ]; do
    mark "$1"
    case $1 in
        clone) # URL CRED
            (clone "$2" "$3") || exit
            shift 3
            ;;
        tool) # SETUP_SCRIPT NAME
            bash "$2" "$3" || exit
            shift 3
            ;;
        pre-script | post-script) # PATH ARGS
            cp -fL --preserve=mode,timestamps "./$2" "$work/" && in_folder "$work" "$3" bash "./${2##*/}" || exit
            shift 3
            ;;
        copy) # FOLDER
            (copy "$2") || exit
            shift 2
            ;;
        data) # HOME PATH ARGS
            mkdir -p "$2" && in_folder "$2" "$4" bash "$workspace/$3" || exit
            shift 4
            ;;
        clear) # PATH of a results file that is not this job's own
            rm -f "./$2" || exit
            shift 2
            ;;
        run) # ARGS COUNT, and that many words of the command
            in_folder "$work" "$2" "${@:4:$3}" || exit
            shift $(($3 + 3))
            ;;
        *)
            exit 2
            ;;
    esac
done
mark done
