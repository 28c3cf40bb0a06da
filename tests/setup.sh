# shellcheck shell=bash
# Set-up shared by tests/run, tests/cross and benches/run, which source it from the project's root.

fail() {
    echo "error: $*" >&2
    exit 1
}

is_root() { [[ $EUID -eq 0 ]]; }

# Debian keeps PostgreSQL's server programs off the PATH.
postgres_programs() {
    local initdb
    initdb=$(command -v initdb || compgen -G '/usr/lib/postgresql/*/bin/initdb' | sort -V | tail -n 1) || return
    [[ -n $initdb ]] && dirname "$initdb"
}

# Whether the system has what this Debian package provides.
has_package() {
    case $1 in
        postgresql) postgres_programs ;;
        chromium-driver) command -v chromedriver ;;
        pgbouncer) command -v pgbouncer || [[ -x /usr/sbin/pgbouncer ]] ;;
        python3-venv) python3 -c 'import ensurepip, venv' ;;
        *) command -v "$1" ;;
    esac >/dev/null 2>&1
}

# usage: require_packages DEBIAN_PACKAGE...
require_packages() {
    local package missing=() elevate=(env)
    for package in "$@"; do
        has_package "$package" || missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    grep -qsx 'ID=debian' /etc/os-release ||
        fail "install these, named here as Debian names them, and run this again: ${missing[*]}"
    if ! is_root; then
        command -v sudo >/dev/null || fail "install these as root and run this again: apt-get install ${missing[*]}"
        elevate=(sudo env)
    fi
    echo "Installing ${missing[*]}" >&2
    "${elevate[@]}" apt-get update -qq >&2
    "${elevate[@]}" DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${missing[@]}" >&2
}

# Debian's is too old.
require_node() {
    local version
    version=$(node --version 2>/dev/null) || version=none
    if ! [[ $version =~ ^v([0-9]+) ]] || ((BASH_REMATCH[1] < 26)) || ! command -v npm >/dev/null; then
        fail "install Node.js 26 or later with npm, and run this again (found: $version)"
    fi
}

# usage: install_npm_peers SOURCE DESTINATION
# Node resolves imports from a script's real path, so the scripts are copied next to node_modules.
install_npm_peers() {
    local source=$1 destination=$2 wanted
    require_node
    wanted=$(node --version && cat "$source"/package{,-lock}.json | cksum)
    mkdir -p "$destination"
    if [[ $(cat "$destination/installed" 2>/dev/null) != "$wanted" ]]; then
        rm -f "$destination/installed"
        cp "$source"/package{,-lock}.json "$destination"
        (cd "$destination" && npm ci --ignore-scripts --no-audit --no-fund --loglevel=error >&2)
        echo "$wanted" >"$destination/installed"
    fi
    find "$destination" -maxdepth 1 -name '*js' -delete
    find "$source" -maxdepth 1 -name '*js' -exec cp {} "$destination" \;
}

# usage: install_python_peers REQUIREMENTS VENV
install_python_peers() {
    local requirements=$1 venv=$2 wanted
    # A virtual environment holds its own absolute path, so one that was moved is made again.
    wanted=$(python3 --version && echo "$venv" && cksum <"$requirements")
    [[ $(cat "$venv/installed" 2>/dev/null) == "$wanted" ]] && return
    python3 -m venv --clear "$venv"
    "$venv/bin/python" -m pip install --quiet --requirement "$requirements" >&2
    echo "$wanted" >"$venv/installed"
}

# PostgreSQL refuses to run as root.
run_postgres_program() {
    local program unprivileged=(env)
    program=$(postgres_programs)/$1
    if is_root; then unprivileged=(setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups); fi
    (cd "$postgres_folder" && "${unprivileged[@]}" "$program" "${@:2}")
}

stop_postgres() {
    if [[ -e $postgres_folder/data/postmaster.pid ]]; then
        run_postgres_program pg_ctl stop --silent --pgdata=data --mode=immediate || true
    fi
    rm -rf "$postgres_folder"
}

# usage: start_postgres [SETTING=VALUE]...
# Starts a throwaway server that ends with the calling script. Sets postgres_url and postgres_pid.
start_postgres() {
    local password port
    postgres_folder=$(mktemp -d "${TMPDIR:-/tmp}/agnap-postgres.XXXXXX")
    trap stop_postgres EXIT
    trap 'exit 130' INT TERM HUP

    # Other users of the machine can reach the port, and a superuser can run programs.
    password=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
    echo "$password" >"$postgres_folder/password"
    if is_root; then chown -R nobody "$postgres_folder"; fi
    run_postgres_program initdb --pgdata=data --username=agnap --pwfile=password --auth=scram-sha-256 \
        --encoding=UTF8 --locale=C --no-sync >/dev/null
    printf '%s\n' "listen_addresses='127.0.0.1'" "unix_socket_directories=''" max_connections=300 "$@" \
        >>"$postgres_folder/data/postgresql.conf"

    # PostgreSQL cannot pick a port itself. These lie below the range that the kernel hands out.
    for _ in 1 2 3 4 5; do
        port=$((20000 + RANDOM % 10000))
        if run_postgres_program pg_ctl start --silent --pgdata=data --log=log --options="-p $port"; then
            # shellcheck disable=SC2034 # Read by the calling script.
            postgres_url=postgres://agnap:$password@127.0.0.1:$port/postgres \
                postgres_pid=$(head -n 1 "$postgres_folder/data/postmaster.pid")
            return
        fi
    done
    cat "$postgres_folder/log" >&2
    fail "PostgreSQL did not start"
}
