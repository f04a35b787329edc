# The detached half of a batch. The host's plan defines stage_files() and launches(), and sets cooling_s,
# max_redos and nonce. $stopped means that the runner was stopped, and that nothing has changed since.

START_S=30
MAX_LOG_LINES=2000
LAYER=VK_LAYER_LGL_neural_statistics

record() {
  say "$1" "$2" >>$dir/report || problem write $dir/report
}

progress() {
  print -r -- "$1" >$dir/progress
  say progress "$1"
}

# Unlike the wall clock, uptime never steps.
read_clock() {
  read -r now _ </proc/uptime
  now=${now%.*}
}

# The line in the undo record for a loaded setting.
owner_had() {
  eval "undo_record+=\"$1 $2 \$now_$2\$nl\""
}

write_undo() {
  local name
  undo_record="boot $boot${nl}power fixed$nl"
  owner_had global stay_on_while_plugged_in
  owner_had global enable_gpu_debug_layers
  [[ $plugged ]] || owner_had system screen_off_timeout
  [[ ! $owner_layers ]] || undo_record+="property $LAYERS_PROPERTY =$owner_layers$nl"
  [[ ! $owner_statistics ]] || undo_record+="property $STATISTICS_PROPERTY =$owner_statistics$nl"
  if [[ $has_capture ]]; then
    for name in gpu_debug_app gpu_debug_layer_app gpu_debug_layers; do owner_had global $name; done
    undo_record+="property $PATH_PROPERTY =$owner_path$nl"
  fi
  print -r -- "${undo_record}end" >$ROOT/undo && { ask fsync $ROOT/undo $ROOT /data/local/tmp || ask sync; } ||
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

hold_conditions() {
  record_battery before
  [[ $out == *' powered: true'* ]] && plugged=1
  load global $GLOBALS && { [[ $plugged ]] || load system screen_off_timeout; } && write_undo || return
  # One bit each for mains, USB, wireless and a dock.
  put global stay_on_while_plugged_in =15
  [[ $plugged ]] || put system screen_off_timeout =86400000
  [[ ! $owner_layers ]] || put_property $LAYERS_PROPERTY '' || return
  # Left set after a session with Streamline, it would have the driver count during timed launches too.
  record mali-statistics "$owner_statistics"
  [[ ! $owner_statistics ]] || put_property $STATISTICS_PROPERTY '' || return
  read_screen
  if [[ $screen != Awake ]]; then
    ask input keyevent KEYCODE_WAKEUP
    read_screen
  fi
  record screen-before "$screen"
  # A game runs at whatever clock the phone chooses.
  [[ ! $sustain_s ]] || return 0
  ask cmd power set-fixed-performance-mode-enabled true
  local refusal=$?
  # Appended, so that the record is whole at every moment.
  ((refusal)) || print -r -- "granted performance${nl}end" >>$ROOT/undo || problem write $ROOT/undo || return
  record fixed-performance $refusal
}

layer_off() {
  [[ $now_enable_gpu_debug_layers == ?(=0) ]] && return
  put global enable_gpu_debug_layers =0
  join && load global $GLOBALS || return
  stopped=
  [[ $now_enable_gpu_debug_layers == =0 ]] || problem layer-on "enable_gpu_debug_layers would not switch off"
}

# FOLDER MODE FILTER
layer_on() {
  local prefix=lgl_neural_statistics file=$ROOT/layer-settings.txt
  print -r -- "$prefix.capture_folder = $1$nl$prefix.statistics_mode = $2$nl$prefix.dispatch_filter = $3" >$file ||
    problem write $file || return
  put global gpu_debug_app =$PKG
  put global gpu_debug_layer_app =$PKG
  put global gpu_debug_layers =$LAYER
  put global enable_gpu_debug_layers =1
  [[ $path_is_set ]] || put_property $PATH_PROPERTY $file || return
  path_is_set=1 stopped=
  join
}

# SECONDS: sets $line; a status above 128 means that none came. Only the first byte is read with a
# timeout, because mksh can drop what it has read of a line when the time runs out.
next_line() {
  local first
  IFS= read -r -u3 -N 1 -t $1 first || return
  line=
  [[ $first == "$nl" ]] || { IFS= read -r -u3 line && line=$first$line; }
}

# Follows the log until this launch ends, and sets $outcome. Only lines from the process that logged this
# launch's own folder count, so an earlier run's exit line cannot pass for ours.
watch() {
  local folder=$1 timeout_s=$2 timing=$3 line pid= its_pid tag status since checked gone=0 lines=0 calls=0
  read_clock
  since=$now checked=$now
  while [[ ! $outcome ]]; do
    next_line $poll_s
    status=$?
    if ((status)); then
      ((status > 128)) || outcome=log-lost
      [[ ! $pid ]] || sample_clocks
    else
      set -- $line
      its_pid=$3 tag=${6%:}
      ((lines++ < MAX_LOG_LINES)) || [[ $tag == ScenarioService ]] && log+=$line$nl
      if [[ ! $pid ]]; then
        if [[ $tag == ScenarioService && $line == *": arg=$folder/"* ]]; then
          pid=$its_pid since=$now
          read -r cpuset 2>/dev/null </proc/$pid/cpuset
        elif [[ $tag == AndroidRuntime && $line == *"Process: $PKG,"* ]]; then
          outcome=broken-runner
        fi
      elif [[ $its_pid == "$pid" ]]; then
        case $tag:$line in
        ScenarioService:*': native exit code=0') outcome=ok ;;
        ScenarioService:*': native exit code='* | ScenarioService:*': runScenarioRunner failed'*) outcome=failed ;;
        ScenarioService:*': calling runScenarioRunner') ((calls++)) && outcome=disturbed ;;
        VkLayerNeuralStatistics:* | vulkan:*"Loaded layer $LAYER"*) [[ ! $timing ]] || outcome=layer-on ;;
        esac
      fi
    fi
    read_clock
    [[ $outcome || $now == "$checked" ]] && continue
    checked=$now
    ((now - ticked < 3)) || { say tick; ticked=$now; }
    if [[ ! $pid ]]; then
      ((now - since <= START_S)) || outcome=no-start
    elif ! is_running $pid; then
      # The last lines of a dead process may still be on their way.
      ((status > 128 && gone++ || now - since > timeout_s + 5)) && outcome=crash
    elif ((now - since > timeout_s)); then
      outcome=hang
    else
      read -r line 2>/dev/null </proc/$pid/cpuset && cpuset=$line
    fi
  done
  # A Java exception follows the line that announces it.
  [[ $outcome == @(failed|broken-runner) ]] || return 0
  while ((lines++ < MAX_LOG_LINES)) && next_line 0.3; do log+=$line$nl; done
}

# NAME LABEL WORKLOAD ITERATIONS TIMEOUT_S KEEP_OUTPUTS [MODE FILTER]
launch() {
  local name=$1 label=$2 folder=$run/out/$1 redos=0 outcome log cpuset clocks timing=1 arguments
  arguments=--scenario,$run/in/$3/scenario.json,--output,$folder/outputs,--repeat,$4,--log-level,warning
  arguments+=,--profiling-dump-path,$folder/profiling.json,--perf-counters-dump-path,$folder/perf-counters.json
  if [[ $7 ]]; then
    timing=
    layer_on $folder/capture $7 $8
  else
    layer_off
  fi || return
  unsettled+=" $name:$6"
  while :; do
    outcome= log= cpuset= clocks=
    cool "$label" || outcome=too-hot
    record $name/before "$thermal"
    if [[ ! $outcome ]]; then
      if ((redos)); then progress "$label, redo $redos"; else progress "$label"; fi
      [[ $stopped ]] || stop_runner || return
      if ask cmd activity start-foreground-service -n $PKG/.Main --esa args $arguments && [[ $out != *Error* ]]; then
        watch $folder $5 "$timing"
      else
        outcome=refused log=$out
      fi
      beside stop_runner
      read_thermal
      record $name/after "$thermal"
      stopped=
      join && stopped=1
    fi
    [[ $outcome == ok && $hot && ! $sustain_s ]] || break
    outcome=throttled
    ((redos < max_redos)) || break
    ((++redos))
    app clear $key/$nonce $name || problem app "$out" || return
  done
  record $name/log "$log" && record $name/cpuset "$cpuset" && record $name/clocks "$clocks" &&
    record $name/redos $redos && record $name/outcome $outcome && [[ $outcome == ok ]]
}

stage() {
  app stage $key/$nonce "$@" || problem app "$out"
}

# Hashes the launches' files and removes the outputs that are not wanted; with a cap, trims the cache.
settle() {
  say wait 600
  app settle $key/$nonce "$1" $unsettled || problem app "$out" || return
  [[ ! $unsettled ]] || record settled . || return
  unsettled=
  say tick
}

wind_down() {
  read_screen
  record screen-after "$screen" && record_battery after
  local unrecorded=$?
  undo && ((!unrecorded))
}

inherit_lock() {
  find_holder && [[ $holder_pid == "$1" ]] && take_lock worker
}

# SESSION_PID
work() {
  . $dir/plan
  guarded inherit_lock $1 || exit
  say started
  run=/data/data/$PKG/files/nxlab/runs/$key/$nonce
  find_clocks
  logcat -v threadtime -T $EPOCHREALTIME -s ScenarioService ScenarioRunner VkLayerNeuralStatistics vulkan \
    AndroidRuntime libc:F DEBUG:F 2>&1 |&
  local logcat=$! complete=1
  # `read -p` would close the pipe at its first timeout.
  exec 3<&p
  beside stage_files
  hold_conditions && join && launches && rest || complete=
  # Background changes must finish before the settings are restored.
  join
  kill $logcat 2>/dev/null
  [[ $stopped ]] || stop_runner
  beside wind_down
  [[ $complete ]] || { ask df -k /data/local/tmp; record df "$out"; }
  settle $cap_kib
  # Without a done mark the session tries the undo record again, and reports what is wrong.
  join || exit
  [[ ! $why ]] || record error "$why"
  record end . && print -r -- ${EPOCHREALTIME%.*} >$dir/done && : >$ROOT/lock
}
