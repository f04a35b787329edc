# Heat and throttling. The host's plan sets cooling_s, max_chip_c, max_skin_c, min_clock_percent and, for a sustained
# batch, sustain_s, safe_chip_c, safe_skin_c and began (if an earlier batch has begun the run).

# The rule is that of Heat.exceeds in contract.py, which explains these.
WARM_CHIP_C=55
WARM_SKIN_C=37
COOLED_SKIN_C=40
CRITICAL=4

# [PERCENT]: a lower clock limit that was seen a moment ago.
# Sets $thermal to the dump, $level, $chip_c and $skin_c to its highest readings, and the flags $warm and $hot.
read_thermal() {
  local line value section= cooling= cpus=$nl chips= IFS=$nl
  ask dumpsys thermalservice
  thermal=${out:-unknown} level=0 chip_c=0 skin_c=0 warm= hot=
  for line in $out; do
    case $section$line in
    *'Thermal Status: '[1-6]) ((${line##* } <= level)) || level=${line##* } ;;
    *'Current temperatures from HAL:') section=sensors ;;
    *'Current cooling devices from HAL:') section=cooling ;;
    sensors[[:blank:]]*', mType='[0139]', '*)
      value=${line##*mStatus=} value=${value%\}}
      [[ $value == [1-6] ]] && ((value > level)) && level=$value
      value=${line#*mValue=} value=${value%%, *}
      [[ $value == ?(1)[0-9][0-9].+([0-9]) ]] || continue
      case $line in
      *', mType=0, '*) cpus+=$value$nl ;;
      *', mType=3, '*) ((${value%.*} > skin_c)) && skin_c=${value%.*} ;;
      *) chips+=$value$nl ;;
      esac
      ;;
    cooling[[:blank:]]*'{mValue='[1-9]*', mType='[235]', '*) cooling=1 ;;
    ?(sensors|cooling)[A-Z]*) section= ;;
    esac
  done
  for value in $chips; do
    [[ $cpus != *"$nl$value$nl"* ]] && ((${value%.*} > chip_c)) && chip_c=${value%.*}
  done
  read_limits
  ((${1:-100} >= limit_percent)) || limit_percent=$1
  ((limit_percent == 100)) || thermal+="${nl}Clock limit: $limit_percent"
  ((chip_c >= WARM_CHIP_C || skin_c >= WARM_SKIN_C)) && warm=1
  ((level || chip_c >= max_chip_c || skin_c >= max_skin_c || limit_percent < min_clock_percent)) && hot=1
  [[ $cooling ]] && ((chip_c >= WARM_CHIP_C || skin_c >= COOLED_SKIN_C)) && hot=1
  return 0
}

# ON_OR_OFF: the power HAL acts a moment after it has answered.
switch_performance() {
  ask cmd power set-fixed-performance-mode-enabled $1 || problem settings "$out" || return
  sleep 0.2
  read_limits
}

# Fixed-performance mode may lower the limits itself. Those that go and come back with it become the full ones.
# A vendor's limits can flicker too, so this is tried only until a launch has shown what the mode does.
allow_for_performance() {
  [[ $mode_untried ]] && ((limit_percent < min_clock_percent)) || return 0
  local with="${limits[*]}"
  switch_performance false || return
  local without=$limit_percent
  switch_performance true || return
  [[ ${limits[*]} == "$with" ]] && ((without >= min_clock_percent)) && set -A full -- $with
  read_thermal
}

# CONDITION: waits while it holds, and fails at the deadline.
wait_while() {
  read_clock
  local since=$now
  while eval "$1"; do
    ((now - since < cooling_s)) || return
    notify tick
    sleep 1
    read_thermal
    read_clock
  done
}

cool() {
  [[ $thermal ]] || read_thermal
  allow_for_performance || return
  [[ $hot && ! $began ]] || return 0
  progress "cooling before $1"
  stopped= screen=
  wait_while 'allow_for_performance; [[ $hot ]]'
}

# A launch of a sustained batch, with launch's arguments. Once the run has ended, the rest are skipped.
window() {
  local from to tenths
  [[ ! $ended ]] || return 0
  if [[ ! $began ]]; then
    read_thermal
    cool_down
    [[ ! $hot ]] || { launch_too_hot $1; return; }
  fi
  began=1
  read -r from _ </proc/uptime
  first=${first:-$from}
  launch "$@" || return
  read -r to _ </proc/uptime
  record $1/span "$from $to" && record_battery $1 || return
  tenths=${out##*$nl  temperature: } tenths=${tenths%%$nl*}
  [[ $tenths == +([0-9]) ]] || tenths=0
  if ((level >= CRITICAL || chip_c >= safe_chip_c || skin_c >= safe_skin_c || tenths / 10 >= safe_skin_c)); then
    ended=unsafe
  elif (((${to%.*} - ${first%.*}) * 100 + 1${to#*.} - 1${first#*.} >= sustain_s * 100)); then
    ended=time
  fi
}

launch_too_hot() {
  record $1/before "$thermal" && record $1/log '' && record $1/outcome too-hot
  return 1
}

# As far as it will go in the time allowed.
cool_down() {
  [[ ! $hot$warm ]] || progress "cooling down"
  wait_while '[[ $hot$warm ]]'
}

# After a sustained batch: the next job must not start on a phone that is only just under the limits.
rest() {
  [[ $ended ]] || return 0
  record ended $ended || return
  cool_down
  record rested "$thermal"
}
