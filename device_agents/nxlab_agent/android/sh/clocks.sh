# Clocks, their limits and memory. Only built-in reads are used, so that nothing is started beside the runner.

DEVFREQ=/sys/class/devfreq
CPUFREQ=/sys/devices/system/cpu/cpufreq
RECALL_S=3600

# Sets $clock_files to those that this phone lets the shell read, and $poll_s. Mali's governor acts every 0.1 s.
# The limits in `watched` are held against `full`, in which the last three digits are dropped to fit 32 bits.
# A GPU's is held against its highest clock. A CPU's often stands below that, so it is held against itself as it is
# now, and only for work $on_cpu or where the GPU's is hidden. With $spare_gpu the GPU's does not count.
find_clocks() {
  local file value each steps has_gpu=
  clock_files= poll_s=1
  unset watched full
  set +f
  for file in $DEVFREQ/*@(mali|gpu)*/{cur,max}_freq $CPUFREQ/policy*/scaling_{cur,max}_freq; do
    read -r value 2>/dev/null <$file || continue
    clock_files+=" $file" poll_s=0.1 steps=
    [[ $file == *max_freq && $value == [1-9]+([0-9])[0-9][0-9] ]] || continue
    if [[ $file == $DEVFREQ/* ]]; then
      [[ ! $spare_gpu ]] || continue
      has_gpu=1
      read -r steps 2>/dev/null <${file%/*}/available_frequencies
    elif [[ $has_gpu && ! $on_cpu ]]; then
      continue
    fi
    value=${value%???}
    for each in $steps; do
      [[ $each == [1-9]+([0-9])[0-9][0-9] ]] && ((${each%???} > value)) && value=${each%???}
    done
    watched+=($file)
    full+=($value)
  done
  set -f
}

# A cap may have begun before this batch, so work on the CPU is held to the highest limits that were seen lately.
# They lapse, or one boost would leave the phone looking capped for good.
recall_limits() {
  local file its_boot was at up n=-1
  read -r up _ </proc/uptime
  while ((++n < ${#watched[*]})); do
    [[ $on_cpu && ${watched[n]} == $CPUFREQ/* ]] || continue
    file=${watched[n]%/*} its_boot=
    file=$SHELL_FILES/limit-${file##*/}
    read -r its_boot was at 2>/dev/null <$file
    if [[ $its_boot == "$boot" && $was$at == +([0-9]) ]] && ((was > full[n] && ${up%.*} - at < RECALL_S)); then
      full[n]=$was
    else
      print -r -- "$boot ${full[n]} ${up%.*}" 2>/dev/null >$file
    fi
  done
}

# Sets `limits`, and $limit_percent to the share of its full value that the most lowered one has.
read_limits() {
  local value n=-1
  limit_percent=100
  while ((++n < ${#watched[*]})); do
    read -r value 2>/dev/null <${watched[n]} && [[ $value == [1-9]+([0-9])[0-9][0-9] ]] || value=${full[n]}000
    limits[n]=${value%???}
    ((100 * limits[n] / full[n] < limit_percent)) && limit_percent=$((100 * limits[n] / full[n]))
  done
  return 0
}

# Counts how often each file has each value, and keeps the launch's lowest limit in $lowest_percent.
sample_clocks() {
  local file value n=0
  for file in $clock_files; do
    ((++n))
    read -r value 2>/dev/null <$file && [[ $value == +([0-9]) ]] || continue
    [[ $1 != limits || $file == *max_freq ]] || continue
    ((seen_${n}_$value++)) || samples+=" $file $value seen_${n}_$value"
  done
  read_limits
  ((limit_percent >= lowest_percent)) || lowest_percent=$limit_percent
}

# PID: sets $peak_kib to the most memory that the process has held, which on Mali includes the GPU's.
read_peak() {
  local name value
  [[ -r /proc/$1/status ]] || return 0
  while read -r name value _; do
    [[ $name == VmHWM: ]] && peak_kib=$value && break
  done 2>/dev/null </proc/$1/status
  return 0
}

# Sets $clocks to lines of "FILE VALUE COUNT", and forgets the samples.
tally_clocks() {
  set -- $samples
  samples= clocks=
  while (($#)); do
    clocks+="$1 $2 $(($3))$nl"
    unset $3
    shift 3
  done
}
