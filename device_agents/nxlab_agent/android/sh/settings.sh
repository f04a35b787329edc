# Settings and the undo record. A value is "=TEXT", or empty for one that is unset.

GLOBALS='enable_gpu_debug_layers gpu_debug_app gpu_debug_layer_app gpu_debug_layers stay_on_while_plugged_in'
LAYERS_PROPERTY=debug.vulkan.layers
STATISTICS_PROPERTY=debug.mali.statistics_mode
PATH_PROPERTY=debug.vulkan.khronos_profiles.settings_path

# Sets now_<name> for each name in a namespace. Unlike `get`, a listing tells unset from "null".
load() {
  local space=$1 name line
  shift
  ask cmd settings list $space || problem settings "$out" || return
  for name; do eval "now_$name="; done
  local IFS=$nl
  for line in $out; do
    case $line in
    *gpu_debug* | stay_on* | screen_off* | low_power=* | POWER_*)
      for name; do [[ $line == "$name="* ]] && eval "now_$name=\${line#$name}"; done ;;
    esac
  done
  return 0
}

# NAMESPACE NAME VALUE: starts to change a loaded setting if it differs. `join` waits for it.
put() {
  eval "[[ \$now_$2 == \"\$3\" ]]" && return
  eval "now_$2=\$3"
  beside "write_setting $1 $2 \"\$now_$2\""
}

write_setting() {
  if [[ $3 ]]; then
    ask cmd settings put $1 $2 "${3#=}"
  else
    ask cmd settings delete $1 $2
  fi || problem settings "$out"
}

# NAME TEXT: sets a property and reads it back. A property cannot be deleted, only emptied.
put_property() {
  ask setprop $1 "$2" && ask getprop $1 && [[ $out == "$2" ]] || problem settings "$1: $out"
}

stop_runner() {
  ask cmd activity force-stop $PKG || problem stop "$out"
}

load_for() {
  { [[ $1 != *global* ]] || load global $GLOBALS; } && { [[ $1 != *screen_off_timeout* ]] || load system screen_off_timeout; }
}

# RECORD: a mode that was never granted needs no undoing. Where that is not known, a refusal in any words means
# that the phone lacks the mode, and only a service that cannot be reached is an error.
release_performance() {
  [[ $1 == *"${nl}refused performance$nl"* ]] || ask cmd power set-fixed-performance-mode-enabled false ||
    [[ $1 != *"${nl}granted performance$nl"* && $out != *@(find service|Failure calling)* ]] ||
    problem settings "$out"
}

# Puts back a record's lines, "KIND NAME VALUE", and reads them back. The settings must be loaded.
# If one setting is refused, the others are still restored.
replay() {
  local record=$1 same_boot=1 refused= line kind name value lines IFS=$nl
  set -A lines -- $record
  IFS=$' \t\n'
  for line in "${lines[@]}"; do
    kind=${line%% *} line=${line#* }
    name=${line%% *} value=${line#* }
    case $kind in
    boot) [[ $name == "$boot" ]] || same_boot= ;;
    global | system) put $kind $name "$value" ;;
    # A reboot has already dropped debug properties and the power mode.
    property) [[ ! $same_boot ]] || put_property $name "${value#=}" ;;
    power) [[ ! $same_boot ]] || release_performance "$record" ;;
    esac || refused=1
  done
  join && [[ ! $refused ]] && load_for "$record" || return
  for line in "${lines[@]}"; do
    [[ $line == @(global|system)\ * ]] || continue
    line=${line#* }
    name=${line%% *} value=${line#* }
    eval "[[ \$now_$name == \"\$value\" ]]" || problem settings "$name did not keep its value" || return
  done
}

# Replays the undo record, if there is one. With no last line it was cut short, before any change.
undo() {
  [[ -s $ROOT/undo ]] || return 0
  local record=$(<$ROOT/undo)
  if [[ $record == *"${nl}end" ]]; then
    # Someone else may have changed a setting since it was last read.
    load_for "$record" && replay "$record" || return
  fi
  : >$ROOT/undo
}
