#!/usr/bin/env bash
# Run a command on h1, in a Slurm cluster of h1 and h2 with two processors each.
#
#   test/hosts/two-hosts.sh test/launch/with-slurm.sh srun -N 2 -n 3 PROGRAM
#
# TEST_SLURM is the folder in which ./dev has unpacked Debian's packages. The
# daemons end with the namespaces of two-hosts.sh, which nothing else can reach.
set -euo pipefail
[[ ${TWO_HOSTS_STAGE:-} == built ]] ||
    { echo "with-slurm.sh must be run by two-hosts.sh" >&2 && exit 2; }
two_hosts=$(dirname "$(readlink -f "$0")")/../hosts/two-hosts.sh
plugins=("${TEST_SLURM:?}"/usr/lib/*/slurm-wlm)
state=/run/slurm

export PATH=$TEST_SLURM/usr/bin:$TEST_SLURM/usr/sbin:$PATH
export LD_LIBRARY_PATH=${plugins[0]}${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
export SLURM_CONF=$state/slurm.conf

mkdir -m 700 $state $state/{h1,h2}
# No cgroup is mounted here or used, but slurmd stops if it has to detect them.
echo CgroupPlugin=cgroup/v1 >$state/cgroup.conf
cat >"$SLURM_CONF" <<END
ClusterName=test
SlurmctldHost=h1
PluginDir=${plugins[0]}
PlugStackConfig=/dev/null
MailProg=/bin/true
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0
SlurmdParameters=config_overrides
StateSaveLocation=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdSpoolDir=$state/%n
SlurmdPidFile=$state/%n/slurmd.pid
TmpFS=$state/%n
NodeName=h[1-2] CPUs=2
PartitionName=all Nodes=ALL Default=YES
END

start_node() {
    "$two_hosts" "$1" "$(printf '%q ' slurmd-wlm -D -N "$1" \
        -d "$TEST_SLURM/usr/sbin/slurmstepd-wlm")" >>$state/log 2>&1 &
}

# wait_for TEXT COMMAND...: until it prints that.
wait_for() {
    until [[ $("${@:2}" 2>&1) == *"$1"* ]]; do
        ((SECONDS < 120)) || { cat $state/log >&2 && exit 1; }
        sleep 0.05
    done
}

slurmctld-wlm -D >>$state/log 2>&1 &
wait_for "primary controller" cat $state/log
start_node h1
start_node h2
wait_for "2 idle" sinfo --noheader --format "%D %t"
"$@"
