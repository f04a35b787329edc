# Heat and clocks. The host's plan sets cooling_s, max_chip_c, max_skin_c and, for a sustained batch,
# sustain_s, safe_chip_c, safe_skin_c and began (if an earlier batch has begun the run).

# The rule is that of Heat.exceeds in contract.py, which explains these.
WARM_CHIP_C=55
WARM_SKIN_C=37
CRITICAL=4

# Sets $thermal to the dump, $level, $chip_c and $skin_c to its highest readings, and the flags $warm and $hot.
read_thermal() {
  local line value section= cooling= IFS=$nl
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
      value=${value%.*}
      [[ $line == *', mType='[19]', '* ]] && ((value > chip_c)) && chip_c=$value
      [[ $line == *', mType=3, '* ]] && ((value > skin_c)) && skin_c=$value
      ;;
    cooling[[:blank:]]*'{mValue='[1-9]*', mType='[235]', '*) cooling=1 ;;
    ?(sensors|cooling)[A-Z]*) section= ;;
    esac
  done
  ((chip_c >= WARM_CHIP_C || skin_c >= WARM_SKIN_C)) && warm=1
  ((level || chip_c >= max_chip_c || skin_c >= max_skin_c)) || [[ $cooling && $warm ]] && hot=1
  return 0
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
  [[ $hot && ! $began ]] || return 0
  progress "cooling before $1"
  stopped=
  wait_while '[[ $hot ]]'
}

# Built-in reads only, so that nothing is started beside the runner. Keeps each value once.
sample_clocks() {
  local file value
  for file in $clock_files; do
    read -r value 2>/dev/null <$file && [[ $clocks != *"$file $value$nl"* ]] && clocks+="$file $value$nl"
  done
}

# Sets $clock_files to those that this phone lets the shell read, and $poll_s. Mali's governor acts every 0.1 s.
find_clocks() {
  local file value
  clock_files= poll_s=1
  set +f
  for file in /sys/devices/system/cpu/cpufreq/policy*/scaling_cur_freq /sys/class/devfreq/*@(mali|gpu)*/cur_freq; do
    read -r value 2>/dev/null <$file && clock_files+=" $file" poll_s=0.1
  done
  set -f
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
