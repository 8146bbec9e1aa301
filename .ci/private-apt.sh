# Sourced by the scripts that take packages from a newer Debian suite than the machine's.

# Runs apt-get on a state of its own in the current directory, which leaves the machine's unchanged.
run_private_apt() {
    apt-get -qq -o "Dir::Etc::SourceList=$PWD/sources.list" -o Dir::Etc::SourceParts=/dev/null \
        -o "Dir::State::Lists=$PWD/lists" -o "Dir::State::Status=$PWD/status" -o "Dir::Cache=$PWD/cache" \
        -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)" "$@"
}

# Arguments: pairs of an archive type and a suite, such as "deb sid", on the machine's own mirror.
fetch_package_lists() {
    local mirror keyring=/usr/share/keyrings/debian-archive-keyring.gpg
    # shellcheck disable=SC2016
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep '/debian/$' | sed -n 1p)
    printf "%s [signed-by=$keyring] ${mirror//%/%%} %s main\n" "$@" > sources.list
    mkdir -p lists/partial cache/archives/partial
    touch status
    run_private_apt update
}
