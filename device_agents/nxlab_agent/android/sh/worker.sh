# The detached half of a batch. The host's plan defines stage_files(), launches() and each command_N(), which sets
# $arguments and $variables. It sets cooling_s, max_redos, announce, error_mark and nonce.
# $stopped means that the app was stopped, and that nothing has changed since.

MAX_LOG_LINES=2000

record() {
  say "$1" "$2" >>$dir/report || problem write $dir/report
}

progress() {
  print -r -- "$1" >$dir/progress
  notify progress "$1"
}

# Unlike the wall clock, uptime never steps.
read_clock() {
  read -r now _ </proc/uptime
  tenths_up=${now%?} now=${now%.*}
}

# The line in the undo record for a loaded setting.
owner_had() {
  eval "undo_record+=\"$1 $2 \$now_$2\$nl\""
}

write_undo() {
  local name
  undo_record="boot $boot${nl}power fixed$nl"
  if [[ ! $plain ]]; then
    load global $GLOBALS low_power && { [[ $plugged ]] || load system screen_off_timeout; } || return
    owner_had global stay_on_while_plugged_in
    owner_had global enable_gpu_debug_layers
    [[ $plugged ]] || owner_had system screen_off_timeout
  fi
  [[ ! $owner_layers ]] || undo_record+="property $LAYERS_PROPERTY =$owner_layers$nl"
  [[ ! $owner_statistics ]] || undo_record+="property $STATISTICS_PROPERTY =$owner_statistics$nl"
  if [[ $has_capture ]]; then
    for name in gpu_debug_app gpu_debug_layer_app gpu_debug_layers; do owner_had global $name; done
    undo_record+="property $PATH_PROPERTY =$owner_path$nl"
  fi
  # Only settings outlast a power cut.
  print -r -- "${undo_record}end" >$ROOT/undo &&
    { [[ $plain ]] || ask fsync $ROOT/undo $ROOT /data/local/tmp || ask sync; } ||
    problem write "$ROOT/undo $out"
}

read_screen() {
  local line IFS=$nl
  screen=
  ask dumpsys power
  for line in $out; do
    # The second form is Samsung's.
    [[ $line == *' mWakefulness='* || $line == *' getWakefulnessLocked()='* ]] && screen=${line#*=} && return
  done
}

record_battery() {
  ask dumpsys battery
  record battery-$1 "$out"
}

# Battery saver lowers the clocks, and Xiaomi's performance mode changes when they are lowered for heat.
record_power_modes() {
  load system POWER_SAVE_MODE_OPEN POWER_PERFORMANCE_MODE_OPEN && { [[ ! $plain ]] || load global low_power; } &&
    record battery-saver "$now_low_power$now_POWER_SAVE_MODE_OPEN" &&
    record performance-mode "$now_POWER_PERFORMANCE_MODE_OPEN"
}

hold_conditions() {
  record_battery before
  [[ $out == *' powered: true'* ]] && plugged=1
  write_undo || return
  beside record_power_modes
  hold_screen
  [[ ! $owner_layers ]] || put_property $LAYERS_PROPERTY '' || return
  # Left set after a session with Streamline, it would have the driver count during timed launches too.
  record mali-statistics "$owner_statistics"
  [[ ! $owner_statistics ]] || put_property $STATISTICS_PROPERTY '' || return
  # A game runs at whatever clock the phone chooses.
  [[ ! $sustain_s ]] || return 0
  ask cmd power set-fixed-performance-mode-enabled true
  local refusal=$? answer=granted
  if ((refusal)); then answer=refused; else mode_untried=1; fi
  # Appended, so that the record is whole at every moment.
  print -r -- "$answer performance${nl}end" >>$ROOT/undo || problem write $ROOT/undo || return
  record fixed-performance $refusal
}

# SECONDS: sets $line; a status above 128 means that none came. Only the first byte is read with a
# timeout, because mksh can drop what it has read of a line when the time runs out.
next_line() {
  local first
  IFS= read -r -u3 -N 1 -t $1 first || return
  line=
  [[ $first == "$nl" ]] || { IFS= read -r -u3 line; line=$first$line; }
}

# NAME LABEL COMMAND TIMEOUT_S KEEP_OUTPUTS [MODE FILTER]
launch() {
  local name=$1 label=$2 folder=$run/out/$1 redos=0 outcome log ending cpuset clocks screens timing=1 arguments variables
  command_$3
  [[ ! $6 ]] || timing=
  prepare_launch $6 $7 || return
  unsettled+=" $name:$5"
  while :; do
    outcome= log= ending= cpuset= clocks= screens= peak_kib= lowest_percent=100
    cool "$label" || outcome=too-hot
    [[ ! $why ]] || return
    record $name/before "$thermal"
    if [[ ! $outcome ]]; then
      if ((redos)); then progress "$label, redo $redos"; else progress "${announce:+$label}"; fi
      wake_screen
      screens=$screen
      run_once $4 "$timing" || return
      sample_clocks limits
      tally_clocks
      read_thermal $lowest_percent
      ((limit_percent < min_clock_percent)) || mode_untried=
      read_screen
      screens+=" $screen"
      record $name/after "$thermal"
      stopped=
      join && stopped=1
    fi
    [[ $outcome == ok && $hot && ! $keep_hot ]] || break
    outcome=throttled
    ((redos < max_redos)) || break
    ((++redos))
    ask files clear $key/$nonce $name || problem app "$out" || return
  done
  record $name/log "$log" && record $name/cpuset "$cpuset" && record $name/clocks "$clocks" &&
    record $name/screen "$screens" && record $name/exit "$ending" && record $name/peak "$peak_kib" &&
    record $name/redos $redos && record $name/outcome $outcome && [[ $outcome == ok ]]
}

stage() {
  ask files stage $key/$nonce "$@" || problem app "$out"
}

# Hashes the launches' files and removes the outputs that are not wanted; with a cap, trims the cache.
settle() {
  notify wait 600
  ask files settle $key/$nonce "$1" $unsettled || problem app "$out" || return
  [[ ! $unsettled ]] || record settled . || return
  unsettled=
  notify tick
}

wind_down() {
  record_battery after
  local unrecorded=$?
  undo && ((!unrecorded))
}

# Whatever the outcome: only the host can tell a wrong output or a bad capture.
keep_log() {
  timeout 10 logcat -d -v threadtime -T $began_at >$dir/logcat 2>&1 </dev/null
  return 0
}

inherit_lock() {
  find_holder && [[ $holder_pid == "$1" ]] && take_lock worker
}

# SESSION_PID
work() {
  . $dir/plan
  guarded inherit_lock $1 || exit
  notify started
  run=$runs/$key/$nonce
  local complete=1 began_at=$EPOCHREALTIME
  find_clocks
  recall_limits
  open_runs
  beside stage_files
  hold_conditions && join && launches && rest || complete=
  # Background changes must finish before the settings are restored.
  join
  close_runs
  beside wind_down
  beside keep_log
  [[ $complete ]] || { ask df -k /data/local/tmp; record df "$out"; }
  settle $cap_kib
  # Without a done mark the session tries the undo record again, and reports what is wrong.
  join || exit
  [[ ! $why ]] || record error "$why"
  record end . && print -r -- ${EPOCHREALTIME%.*} >$dir/done && : >$ROOT/lock
}
