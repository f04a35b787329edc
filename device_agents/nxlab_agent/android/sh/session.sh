# The attached half of a batch: takes the lock, receives what is missing, starts or finds the worker, and
# sends the results. The host's plan sets apk, layer, blobs, blobs_kib, cap_kib, allow_uninstall, has_capture.

read_properties() {
  local line IFS=$nl
  ask getprop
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
  tidy || return
  [[ $unlocked ]] || problem locked || return
  [[ ! $resuming ]] || { raise_fence && problem interrupted; } || return
  mode=start
  ask mkdir -p $dir && print -r -- "$number $cap_kib" >$dir/claim && take_lock session && return
  problem write "$dir $out"
  tidy $key
  return 1
}

# Clears up our own batch, and reports the problem that ended it.
give_up() {
  problem "$@"
  guarded abandon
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

# Asks the host for something; it answers with a line, "BYTES SECONDS", and then the bytes.
request() {
  say need "$1"
  read -r -t 60 bytes seconds || give_up cut "the host stopped sending"
}

# Feeds the requested bytes to a command. All are consumed, so a refusal still reaches the host.
receive() {
  out=$(timeout --foreground $seconds head -c $bytes | { "$@" 2>&1; status=$?; cat >/dev/null; exit $status; })
}

hash_apk() {
  apk_now=
  ask cmd package path $PKG
  [[ $out != *@(find service|Failure calling)* ]] || give_up packages "$out"
  [[ $out == *package:* ]] || return 0
  out=${out#*package:}
  ask sha256sum "${out%%$nl*}" || give_up packages "$out"
  apk_now=${out%% *}
}

install_apk() {
  request apk
  # A prompt on the screen would hold the install for ever.
  receive timeout --foreground $seconds cmd package install -r -d -t -S $bytes
  (($? != 124)) || out="${out:-no answer in time}"
  # An install with warnings is done all the same, although it exits with 1.
  [[ $out == *Success* || $out == *'Completed with warning'* ]]
}

prepare_runner() {
  hash_apk
  [[ $apk_now || $apk ]] || give_up no-runner
  [[ $apk && $apk != "$apk_now" ]] || return 0
  [[ ! $apk_now ]] || raise_fence || give_up
  if ! install_apk; then
    [[ $allow_uninstall && $out == *@(UPDATE_INCOMPATIBLE|VERSION_DOWNGRADE)* ]] || give_up install "$out"
    ask cmd package uninstall $PKG
    install_apk || give_up install "$out"
  fi
  hash_apk
  [[ $apk_now == "$apk" ]] || give_up cut "the installed APK has another hash"
}

prepare_files() {
  local missing
  app survey $epoch $number $blobs || give_up app "$out"
  [[ $out != stale ]] || give_up stale-fence
  set -- $out
  layer_now=${1#layer=}
  shift
  missing=$*
  [[ ! $layer || $layer == "$layer_now" ]] || missing+=" layer"
  [[ ! $has_capture || $layer || $layer_now ]] || give_up no-layer
  [[ $missing ]] || return 0
  request "$missing"
  receive run-as $PKG sh -c "$APP" sh store $key $((cap_kib - blobs_kib)) "$layer" $blobs || give_up store "$out"
  layer_now=${layer:-$layer_now}
}

start_worker() {
  # Until the lock was ours, the properties may have been another batch's, not the owner's.
  read_properties
  [[ ! $has_capture || ! $masking ]] || give_up masked "$masking"
  prepare_runner
  prepare_files
  { say apk "$apk_now" && say layer "$layer_now" && say firmware "$firmware"; } >$dir/report &&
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
  run-as $PKG sh -c "$APP" sh collect $key </dev/null 2>/dev/null | send_report
}

# The archive follows it.
send_report() {
  say report "$(<$dir/report)"
  say sha256 "$(sha256sum <$dir/report)"
  say files
  cat
}

# PLAN_BYTES RESUMING
session() {
  resuming=$2
  IFS= read -r -N $1 -t 60 plan && ((${#plan} == $1)) || fail cut "the plan arrived short"
  eval "$plan"
  read_properties
  [[ $booted ]] || fail booting
  guarded claim || fail
  if [[ $mode == start ]]; then start_worker; else follow_worker; fi
  send_results
}
