# The attached half of a batch: takes the lock, receives what is missing, starts or finds the worker, and
# sends the results. The host's plan sets apk, executable, layer, blobs, blobs_kib, cap_kib, allow_uninstall, has_capture.

MAX_LOG_BYTES=4000000

# [LISTING]: one that is at hand.
read_properties() {
  local line IFS=$nl out=$1
  [[ $out ]] || ask getprop
  for line in $out; do
    case $line in
    '[sys.boot_completed]: [1]') booted=1 ;;
    '[sys.user.0.ce_available]: [true]') unlocked=1 ;;
    '[ro.build.fingerprint]: ['*) firmware=${line#*: \[} firmware=${firmware%]} ;;
    "[$LAYERS_PROPERTY]: ["*) line=${line#*: \[}; export owner_layers=${line%]} ;;
    "[$PATH_PROPERTY]: ["*) line=${line#*: \[}; export owner_path=${line%]} ;;
    "[$STATISTICS_PROPERTY]: ["*) line=${line#*: \[}; export owner_statistics=${line%]} ;;
    '[debug.vulkan.lgl_neural_statistics.'*) masking=$line ;;
    esac
  done
}

# Sends the end of $out.
say_log() {
  ((${#out} <= MAX_LOG_BYTES)) || out=${out:${#out}-MAX_LOG_BYTES}
  say logcat "$out"
}

# Before the folder of a batch that will send no results is cleared.
save_evidence() {
  [[ ! -s $dir/report ]] || saved_report=$(<$dir/report)
  [[ ! -s $dir/trace ]] || saved_trace=$(<$dir/trace)
}

# Only once the locks are free, as a host that has stopped reading would block it.
say_evidence() {
  [[ ! $saved_report ]] || say report "$saved_report"
  [[ ! $saved_trace ]] || say trace "$saved_trace"
  ask timeout 10 logcat -d -v threadtime -t 2000
  say_log
  ask dumpsys activity exit-info $PKG
  say exit "$out"
}

# Sets $mode to attach or start, or fails with the reason.
claim() {
  # Exit if the host has disconnected: its cancel may have come before there was a batch to stop.
  say tick || exit
  check_claims || return
  find_holder
  if [[ $holder == "$key" && $holder_role == worker || -s $dir/done ]]; then
    mode=attach
    raise_fence || return
    # Overwritten in place: that needs no free space.
    print -r -- "$number $cap_kib" 1<>$dir/claim
    return
  fi
  if [[ $holder ]]; then
    [[ $holder == "$key" ]] || is_below_fence $holder || problem busy "${holder%%.*}" || return
    kill_holder
  fi
  save_evidence
  tidy || return
  [[ $unlocked ]] || problem locked || return
  [[ ! $resuming ]] || { raise_fence && problem interrupted; } || return
  mode=start
  ask mkdir -p $dir && print -r -- "$number $cap_kib" >$dir/claim && { [[ ! $plain ]] || print >$dir/plain; } &&
    take_lock session && return
  problem write "$dir $out"
  tidy $key
  return 1
}

# Clears up our own batch, and reports the problem that ended it.
give_up() {
  problem "$@"
  save_evidence
  guarded abandon
  say_evidence
  fail
}

# A stale fence or a failed cleanup is reported in place of the original error.
abandon() {
  local first=$why
  why=
  check_claims && raise_fence
  [[ $why == stale-fence* ]] && first=$why
  why=
  if ! is_above_fence $key; then
    find_holder && [[ $holder_pid == $$ ]] && : >$ROOT/lock
    tidy $key
  fi
  why=${why:-$first}
}

# The host answers the probe with a line if the phone is fit, and hangs up if not.
is_admitted() {
  [[ $expected_boot ]] || return 0
  expected_boot=
  read -r -t 60 _ || problem cut "the host did not answer the probe"
}

# Asks the host for something; it answers with a line, "BYTES SECONDS", and then the bytes.
request() {
  is_admitted || give_up
  say need "$1"
  read -r -t 60 bytes seconds || give_up cut "the host stopped sending"
}

# Feeds the requested bytes to a command. All are consumed, so a refusal still reaches the host.
receive() {
  out=$(timeout --foreground $seconds head -c $bytes | { ("$@") 2>&1; status=$?; cat >/dev/null; exit $status; })
}

# HASH...: those to look for.
prepare_files() {
  local missing
  ask files survey $epoch $number "$@" || give_up app "$out"
  [[ $out != stale ]] || give_up stale-fence
  set -- $out
  layer_now=${1#layer=}
  shift
  missing=$*
  [[ ! $layer || $layer == "$layer_now" ]] || missing+=" layer"
  [[ ! $has_capture || $layer || $layer_now ]] || give_up no-layer
  [[ $missing ]] || return 0
  request "$missing"
  receive files store $key $((cap_kib - blobs_kib)) "$layer" $blobs || give_up store "$out"
  layer_now=${layer:-$layer_now}
}

start_worker() {
  # Until the lock was ours, the properties may have been another batch's, not the owner's.
  read_properties
  install_runner
  is_admitted || give_up
  { say apk "$runner_now" && say layer "$layer_now" && say firmware "$firmware"; } >$dir/report &&
    print -r -- "$plan" >$dir/plan || give_up write $dir/plan
  # The pipe buffers output, so that a stalled connection does not block the worker.
  setsid sh -c "$WORKER" sh $$ </dev/null 2>$dir/errors | cat
}

follow_worker() {
  local line shown
  say started
  while find_holder && [[ $holder == "$key" ]]; do
    ! is_above_fence $key || fail stale-fence
    read -r line 2>/dev/null <$dir/progress
    if [[ $line != "$shown" ]]; then say progress "$line"; else say tick; fi || exit
    shown=$line
    sleep 1
  done
}

send_results() {
  ! is_above_fence $key || fail stale-fence
  [[ -s $dir/done ]] || give_up interrupted "$(cat $dir/errors 2>/dev/null)"
  files collect $key </dev/null 2>/dev/null | send_report
}

# The archive follows it.
send_report() {
  say report "$(<$dir/report)"
  say sha256 "$(sha256sum <$dir/report)"
  [[ ! -s $dir/logcat ]] || { out=$(<$dir/logcat); say_log; }
  [[ ! -s $dir/trace ]] || say trace "$(<$dir/trace)"
  say files
  cat
}

# PLAN_BYTES RESUMING [PLAN]: a long plan comes on stdin.
session() {
  resuming=$2 plan=$3
  [[ $plan ]] || IFS= read -r -N $1 -t 60 plan
  ((${#plan} == $1)) || fail cut "the plan arrived short"
  eval "$plan"
  if [[ $expected_boot ]]; then
    probe "$gpu_boot"
    # The phone that the host expects takes the lock and checks its files while the answer is on its way.
    [[ $boot == "$expected_boot" && ! $unclear ]] || is_admitted || exit 0
  fi
  read_properties "$properties"
  [[ $booted ]] || fail booting
  guarded claim || { [[ ! $saved_report ]] || say_evidence; fail; }
  if [[ $mode == start ]]; then start_worker; else follow_worker; fi
  send_results
}
