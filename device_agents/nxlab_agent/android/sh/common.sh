# Shared by every call. The host sets PKG, ROOT, SHELL_FILES and, where needed, key, epoch, number and APP (app.sh).
# For mksh and toybox on an unrooted phone: see "Limits of a phone" in device_agents/README.md.

# Bytes rather than characters, and no globbing of what the phone prints.
set +U -f -o pipefail
umask 022
# A dropped connection must not stop a restore halfway.
trap '' HUP PIPE
nl=$'\n'
dir=$ROOT/$key
# How long a finished batch's results are kept for collection.
KEEP_S=3600
read -r boot </proc/sys/kernel/random/boot_id

# One record: name, length, text.
say() {
  print -r -- "$1 ${#2}$nl$2"
}

# For the worker, which carries on when nobody listens.
notify() {
  say "$@" 2>/dev/null
  return 0
}

# Output in $out. Always pipes: neither system_server nor the app may use the shell's files.
ask() {
  out=$("$@" 2>&1 </dev/null)
}

app() {
  ask run-as $PKG sh -c "$APP" sh "$@"
}

# Keeps the first problem for the caller to report.
problem() {
  why=${why:-$1 $2}
  return 1
}

# Starts a step, given as shell text, in the background. It can set no variable, and must be idempotent.
beside() {
  { unset helpers; eval "$1"; } &
  helpers+=("$! $1")
}

# Waits for those steps. One that failed is done again here, where it can report its problem.
join() {
  local each again failed=
  for each in "${helpers[@]}"; do wait ${each%% *} || again+=("${each#* }"); done
  unset helpers
  for each in "${again[@]}"; do eval "$each" || failed=1; done
  [[ ! $failed ]]
}

# Free space goes with every error, since a full disk shows up as all sorts of other faults.
fail() {
  problem "$@"
  ask df -k /data/local/tmp
  say df "$out"
  say error "$why"
  exit 0
}

# Sets $started for a process that is alive.
is_running() {
  local stat
  # The thread's file: under QEMU, a process reads a made-up start time in its own /proc/PID/stat.
  read -r stat 2>/dev/null </proc/$1/task/$1/stat || return
  set -- ${stat##*\) }
  started=${20}
  [[ $1 != [ZX] ]]
}

# Sets $holder (a batch key), $holder_pid and $holder_role if the lock's owner is alive.
find_holder() {
  local its_boot its_start
  if read -r its_boot holder_pid its_start holder holder_role 2>/dev/null <$ROOT/lock; then
    [[ $its_boot == "$boot" ]] && is_running $holder_pid && [[ $started == "$its_start" ]] && return
  fi
  holder=
  return 1
}

# Sets $its_number and $its_cap_kib for a batch.
read_claim() {
  read -r its_number its_cap_kib 2>/dev/null <$ROOT/$1/claim
}

# Whether a batch is finished and its results still await collection.
is_waiting() {
  local at now=${EPOCHREALTIME%.*}
  read -r at 2>/dev/null <$ROOT/$1/done && ((now - at < KEEP_S && at - now < KEEP_S))
}

list_batches() {
  local each
  batches=
  set +f
  for each in $ROOT/*/; do
    each=${each%/}
    [[ -d $each ]] && batches+=" ${each##*/}"
  done
  set -f
}
