#!/usr/bin/env bash
# Run a command against a private one-node Slurm on loopback, and then remove that Slurm.
# Its configuration, key, socket and ports are its own, so an existing Slurm is left alone.
set -euo pipefail
[ "$(id -u)" = 0 ] || { echo "This needs root, to install and start Slurm." >&2; exit 2; }
export PATH=$PATH:/usr/sbin

if ! command -v slurmctld >/dev/null || ! command -v slurmd >/dev/null || ! command -v munged >/dev/null; then
    if command -v sbatch >/dev/null; then
        echo "Part of a Slurm is installed, and adding Debian's could change it. Use another machine." >&2
        exit 2
    fi
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends slurm-wlm munge >/dev/null
fi

home=$(mktemp -d)
chmod 755 "$home"
export SLURM_CONF=$home/slurm.conf
daemons=()
stop() {
    scancel --user root 2>/dev/null || true
    kill "${daemons[@]}" 2>/dev/null || true
    wait
    rm -rf "$home"
}
trap stop EXIT

node=$(hostname -s)
mkdir "$home/state" "$home/spool"
cat >"$SLURM_CONF" <<EOF
ClusterName=rcai-test
SlurmctldHost=$node(127.0.0.1)
SlurmctldPort=26817
SlurmdPort=26818
SlurmUser=root
AuthInfo=socket=$home/munge.socket,cred_expire=10
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$home/state
SlurmdSpoolDir=$home/spool
SlurmctldPidFile=$home/slurmctld.pid
SlurmdPidFile=$home/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=sched_interval=2,batch_sched_delay=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
SlurmdParameters=config_overrides
NodeName=$node NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=test Nodes=ALL Default=YES PriorityTier=1 GraceTime=20
PartitionName=urgent Nodes=ALL PriorityTier=2 Hidden=YES
EOF

mungekey --create --keyfile "$home/munge.key"
munged --foreground --key-file "$home/munge.key" --socket "$home/munge.socket" --pid-file "$home/munged.pid" \
    --seed-file "$home/munged.seed" 2>"$home/munged.log" &
daemons+=($!)
sleep 1
slurmctld -D 2>"$home/slurmctld.log" &
daemons+=($!)
slurmd -D -N "$node" 2>"$home/slurmd.log" &
daemons+=($!)

for _ in $(seq 30); do
    if [ "$(sinfo --partition test --noheader --format %t 2>/dev/null)" = idle ]; then
        "$@"
        exit
    fi
    sleep 1
done
echo "Slurm did not start:" >&2
tail "$home"/*.log >&2
exit 1
