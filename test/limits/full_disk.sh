# shellcheck shell=bash
# A disk that fills up stops the trace with a warning, and the job goes on.
# shellcheck source=test/limits/mounts.sh
source "${top_srcdir:?}/test/limits/mounts.sh"
disk=$scratch/disk
mkdir "$disk"
mount -t tmpfs -o size=256k tmpfs "$disk"
trap 'umount -l "$disk" && rm -rf "$scratch"' EXIT

# Each of its 60,000 calls is checked, and it records for longer than 50 ms.
output=$(launch 2 env "RONDEL_TIMELINE=$disk/t.json" \
    "$top_builddir/bench/rondel-bench" --model tiny -n 60 -w 0 --pause 2 2>&1) ||
    fail "the job did not go on: $output"
echo "$output"
for rank in 0 1; do
    warning="rondel\[$rank\]: warning: .*t.rank$rank.json: No space left on"
    warning+=" device; this rank's trace ends here"
    [[ $(grep -c "$warning" <<<"$output") == 1 ]] ||
        fail "rank $rank did not warn once"
done

# Whether or not there was room to gather them, whole documents remain.
[[ ! -e $disk/t.json.part ]] || fail "a partial file remains"
python3 -I "$top_srcdir/test/timeline/check_trace.py" cut_short 2 "$disk"/t*.json
