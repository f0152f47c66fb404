#!/usr/bin/env bash
# Runs one campaign through a real one-node Slurm and again locally, and compares them.
# Needs root, Debian's slurm-wlm and munge, and adaptive-fs with its dask extra on PATH.
# Slurm's daemons and state live in a temporary folder, on loopback, and end with the script.
set -euo pipefail
work=$(mktemp -d)
chmod 755 "$work"
cd "$work"
export SLURM_CONF=$work/slurm.conf
daemons=()
trap 'scancel --user root 2>/dev/null; kill "${daemons[@]}"; wait; rm -rf "$work"' EXIT

mkdir state spool
cat > slurm.conf <<CONF
ClusterName=trial
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket
SlurmUser=root
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2,batch_sched_delay=0
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2 RealMemory=8000
PartitionName=trial Nodes=localhost Default=YES State=UP
CONF
(umask 077 && head -c 128 /dev/urandom > munge.key)
munged --foreground --key-file munge.key --socket "$work/munge.socket" \
  --pid-file munge.pid --seed-file munge.seed > munge.log 2>&1 &
daemons+=($!)
sleep 1
slurmctld -D > slurmctld.log 2>&1 &
daemons+=($!)
slurmd -D -N localhost > slurmd.log 2>&1 &
daemons+=($!)
for _ in $(seq 30); do sinfo --noheader 2>/dev/null | grep -q idle && break; sleep 1; done
sinfo | grep idle || { tail ./*.log; exit 1; }

cp "$(python -c 'import adaptive_fs; print(adaptive_fs.__path__[0])')"/demo/*.pdb .
cat > campaign.toml <<'TOML'
random_seed = 1

[system]
structure = "alanine-dipeptide.pdb"
forcefield = ["amber99sbildn.xml"]
solvent = "vacuum"

[states]
usual = "-180 < phi ALA2 < -50"
rare = "40 < phi ALA2 < 100"

[sampling]
epochs = 6
walkers = 8
length = "20 ps"

[energy.reference]
name = "openmm"
TOML
cat campaign.toml - > slurm.toml <<'TOML'

[execution]
workers = 2

[execution.cluster]
kind = "slurm"
memory = "2 GB"
walltime = "00:10:00"
interface = "lo"
TOML

# Jobs that die before they connect must stop the run, and be quoted.
if adaptive-fs run slurm.toml --out broken 2> broken.log \
  --set 'execution.cluster.job_script_prologue=["ls /no/such/module || exit"]'; then exit 1; fi
grep "error: .*/no/such/module" broken.log

adaptive-fs run slurm.toml --out "on slurm" &
driver=$!
# Cancel a job in mid-campaign, as a wall-time limit would.
while [ ! -d "on slurm"/epochs/0002/walker-002 ] && kill -0 $driver; do sleep 0.2; done
squeue
scancel "$(squeue --noheader --format %i | head -n 1)"
wait $driver
adaptive-fs run campaign.toml --out local > /dev/null
python - <<'PYTHON'
from adaptive_fs import Campaign

slurm, local = (Campaign.open(name, biased=True) for name in ("on slurm", "local"))
assert slurm.plans() == local.plans()
for ours, theirs in zip(slurm.trajectories(), local.trajectories(), strict=True):
    assert (ours.xyz == theirs.xyz).all()
print(f"All {len(slurm.segments())} segments and every plan equal those of the local run.")
PYTHON
