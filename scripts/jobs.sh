# Runs commands side by side, each under a time limit, and goes on when one fails. Source it.
# shellcheck shell=bash

patience=${PULLBACK_PATIENCE:-1}

# A folder for the logs, and the stages, each of which gets one. Sets `scratch` to a temporary folder.
open_jobs() {
  logs=$1
  scratch=$(mktemp -d)
  trap 'kill $(jobs -p) 2>/dev/null || true; rm -rf "$scratch"' EXIT
  mkdir -p "$logs"
  for name in "${@:2}"; do : >"$logs/$name.log"; done
  : >"$logs/summary.txt"
  running=()
  failures=0
  SECONDS=0
}

# A stage, a name, a limit in seconds, and a command.
start() {
  local job=$scratch/job-${#running[@]}
  echo "$1 $(($3 * patience)) $2" >"$job"
  # On an interrupt pytest still prints the failures that it has seen.
  timeout --signal=INT --kill-after=4 $(($3 * patience)) "${@:4}" >"$job.log" 2>&1 </dev/null &
  running+=($!)
}

# Waits for all that were started. One that fails shows the end of its output.
finish_jobs() {
  local index job stage limit name seconds status verdict
  for index in "${!running[@]}"; do
    job=$scratch/job-$index
    read -r stage limit name <"$job"
    status=0
    wait "${running[index]}" || status=$?
    seconds=$(($(stat -c %Y "$job.log") - $(stat -c %Y "$job")))
    case $status in
      0) verdict=passed ;;
      124 | 137) verdict="OUT OF TIME" seconds=$limit ;;
      *) verdict=FAILED ;;
    esac
    { say "$name: $verdict" && tail -c 1000000 "$job.log"; } >>"$logs/$stage.log"
    if ((status != 0)); then
      ((++failures))
      say "$stage, $name: $verdict"
      tail -n 8 "$job.log" | cut -c 1-200
    fi
    printf '%-11s  %-8s  %-16s  %3d s  %.100s\n' "$verdict" "$stage" "$name" "$seconds" \
      "$(grep . "$job.log" | tail -n 1)" >>"$logs/summary.txt"
  done
  running=()
}

# Fails if any job did.
summarize_jobs() {
  echo "$failures failed, in $SECONDS s. The logs and tables are in $logs" >>"$logs/summary.txt"
  say "Summary"
  cat "$logs/summary.txt"
  ((failures == 0))
}
