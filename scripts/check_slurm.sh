#!/usr/bin/env bash
# Checks what docs/distributed.md says of Slurm, with two CPU ranks under a real Slurm of one machine:
#
#   sudo scripts/check_slurm.sh [PROGRAM]
#
# It needs two cores, a build with MPI, and Debian's packages slurmctld, slurmd, slurm-client, munge and iproute2. The
# daemons have a network and processes of their own, so they reach no other Slurm and end with this script. It takes
# a few minutes, most of them waiting for Slurm's clock.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
program=$(realpath "${1:-$root/build/release/halftone}")
if (($$ != 1)); then
  exec unshare --net --uts --pid --ipc --fork --kill-child --mount-proc "${BASH_SOURCE[0]}" "$program"
fi

work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
mkdir bin state spool
ln -s "$program" bin/halftone
export PATH=$work/bin:$PATH SLURM_CONF=$work/slurm.conf SLURM_MPI_TYPE=pmix TMPDIR=$work CUDA_VISIBLE_DEVICES=
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader
unset OMP_NUM_THREADS

fail() {
  echo "FAILED: $1. The logs are in $work" >&2
  exit 1
}

# await WHAT COMMAND...
await() {
  local deadline=$((SECONDS + 240))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || fail "waiting for $1"
    sleep 0.5
  done
}

# has COUNT PATTERN FILE
has() { (($(grep -c -E -e "$2" "$3") == $1)); }
is_idle() { [[ $(sinfo --noheader --format=%t) == idle ]]; }
has_no_steps() { ! grep -q -s -x slurmstepd /proc/[0-9]*/comm; }
is_pending() { [[ $(squeue --noheader --jobs "$1" --format=%T) == PENDING ]]; }

start_slurm() {
  hostname node
  echo "127.0.0.1 localhost node" >hosts
  mount --bind hosts /etc/hosts
  ip link set lo up
  # Slurm resolves no name on a machine whose only address is 127.0.0.1.
  ip link add eth0 type veth peer name eth1
  ip address add 10.0.0.1/24 dev eth0
  for link in eth0 eth1; do ip link set "$link" up; done
  cat >slurm.conf <<EOF
ClusterName=check
SlurmctldHost=node
SlurmUser=root
AuthInfo=socket=$work/munge.socket
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
SlurmdLogFile=$work/steps.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/affinity
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=1
MailProg=/bin/true
$(slurmd -C | head -n 1)
PartitionName=all Nodes=ALL Default=YES State=UP
EOF
  mungekey --create --keyfile munge.key
  munged --foreground --force --key-file "$work/munge.key" --socket "$work/munge.socket" \
    --pid-file "$work/munge.pid" --seed-file "$work/munge.seed" 2>munged.log &
  await munged test -S munge.socket
  slurmctld -D >slurmctld.log 2>&1 &
  slurmd -D >slurmd.log 2>&1 &
  await "Slurm to start" is_idle
}

training="train resnet8 --data synthetic --image-size 8 --batch-size 8 --steps 10000000 --sync-bn"
read -r -a train <<<"halftone $training"

check_srun() {
  srun --ntasks 2 --kill-on-bad-exit halftone doctor >doctor.log 2>&1 || fail "doctor under srun"
  has 1 "^2 ranks have met" doctor.log || fail "doctor's report"
  srun --ntasks 1 "${train[@]}" --stop-after 1 --out one_core >one_core.log 2>&1 || fail "one task"
  has 1 "warning: .*srun --cpus-per-task=" one_core.log || fail "the warning of a single core"
}

check_interactive_shell() {
  local command="${train[*]} --stop-after 2"
  printf '%s\n' "$command --out alone" "$command --out launched --nproc 2" exit >typed
  # script gives srun the terminal that it wants.
  script --quiet --command "srun --ntasks 2 --pty bash --norc" /dev/null <typed >shell.log 2>&1 || fail "the shell"
  has 1 "on cpu: .*into alone" shell.log || fail "training alone in the shell"
  has 1 "on cpu, 2 ranks: .*into launched" shell.log || fail "--nproc in the shell"
  script --quiet --command "srun --ntasks 2 --pty $command --out tasks" /dev/null </dev/null >tasks.log 2>&1 ||
    fail "ranks under --pty"
  has 1 "on cpu, 2 ranks: " tasks.log || fail "ranks under --pty"
}

# has_saved TIMES: so often in all, with nothing else said.
has_saved() {
  await "save number $1" has "$1" "^Interrupted after" job.log
  has 0 "^halftone: rank" job.log || fail "a rank's complaint"
}

# has_resumed JOB TIMES
has_resumed() {
  local steps
  steps=$(sed -n -E 's/^Interrupted after ([0-9]+) .*/\1/p' job.log | tail -n 1)
  await "the requeue" is_pending "$1"
  # A requeued job would wait two minutes. It must wait at least until its old step has cleaned up.
  await "the old step's end" has_no_steps
  scontrol update JobId="$1" StartTime=now TimeLimit=20
  await "the resumed run" has "$2" "^Resuming after step" job.log
  has 1 "^Resuming after step $steps " job.log || fail "resuming after step $steps"
  sleep 3
}

# The manual's own script, for this machine and a small model, and without --out.
check_batch_job() {
  local job steps
  sed -n '/^#!\/bin\/bash/,/^```/p' "$root/docs/distributed.md" |
    sed -e '/^```/d' -e '/^#SBATCH --gpus-per-node/d' -e "s|train resnet50 .*|$training --overwrite|" >job.sh
  job=$(sbatch --parsable --nodes 1 --ntasks-per-node 2 --cpus-per-task 1 --time 20 --output job.log job.sh)
  await "the run" has 1 "^Training" job.log

  echo "  the warning before the time limit"
  scontrol update JobId="$job" EndTime=now+170
  has_saved 1
  has_resumed "$job" 1

  echo "  a requeue from outside, as for preemption"
  scontrol requeue "$job"
  has_saved 2
  has_resumed "$job" 2

  echo "  scancel"
  scancel "$job"
  has_saved 3
  await "the job's end" is_idle
  [[ -z $(squeue --noheader) ]] || fail "a cancelled job came back"

  echo "  the weights of an unbroken run"
  steps=$(sed -n -E 's/^Interrupted after ([0-9]+) .*/\1/p' job.log | tail -n 1)
  srun --ntasks 2 "${train[@]}" --stop-after "$steps" --out unbroken >unbroken.log 2>&1 || fail "the unbroken run"
  cmp runs/*/model.safetensors unbroken/model.safetensors || fail "the weights after $steps steps"
}

check_time_limit() {
  local job
  job=$(sbatch --parsable --ntasks 2 --time 20 --output limit.log --wrap "srun --kill-on-bad-exit ${train[*]} --out limit")
  await "the run" has 1 "^Training" limit.log
  scontrol update JobId="$job" EndTime=now+2
  await "the job's end" is_idle
  grep -q "DUE TO TIME LIMIT" limit.log || fail "Slurm's note of the time limit"
  grep -q '"published"' limit/run.json || fail "saving at the time limit"
}

start_slurm
for check in srun interactive_shell batch_job time_limit; do
  echo "Checking: $check"
  "check_$check"
done
echo "Passed under $(sinfo --version)"
rm -r -f "$work"
