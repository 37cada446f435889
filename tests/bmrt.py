"""A stand-in for `bmrt_test`, which needs a board. Its output is synthetic, in the real program's format.

The "bmodel" is a shell fragment that sets what to print: SECONDS for a round, NETS, SHAPE, and any misbehaviour.
"""

BMRT_TEST = r"""#!/bin/sh
echo "$*" >>"$CALLS"
loops=1 times=1 NETS=net SHAPE="1 3 224 224" SECONDS_EACH=0.002 cores=
while [ $# -gt 0 ]; do
    case $1 in
        --dev) device=$2 ;;
        --bmodel) model=$2 ;;
        --context) model=$2/compilation.bmodel; grep -q good "$2/output_ref_data.dat" || mismatch=1 ;;
        --loopnum) loops=$2 ;;
        --calculate_times) times=$2 ;;
        --core_list) cores=" [1700 us, 1800 us]" ;;
    esac
    shift 2
done
. "$model"
echo "[BMRT][load_bmodel:1] INFO:Bmodel loaded, version 2.2+v1.30"
for net in $NETS; do
    echo "[BMRT][show_net_info:1] INFO: NetName: $net, Index=0"
    echo "[BMRT][show_net_info:2] INFO: ---- stage 0 ----"
    echo "[BMRT][show_net_info:3] INFO:   Input 0) 'x' shape=[ $SHAPE ] dtype=FLOAT32 scale=1 zero_point=0"
done
[ -z "$mismatch" ] || { echo "[BMRT][bmrt_test:4] FATAL:net[net] stage[0] cmp failed"; exit 255; }
awk -v nets="$NETS" -v loops="$loops" -v times="$times" -v each="$SECONDS_EACH" -v cores="$cores" 'BEGIN {
    for (loop = 0; loop < loops; loop++) for (i = 1; i <= split(nets, net); i++) {
        printf "[BMRT][bmrt_test:5] INFO:net[%s] stage[0], launch total time is %d us (npu 1900 us%s, cpu 100 us)\n",
            net[i], each * i * 1e6, cores
        printf "[BMRT][bmrt_test:6] INFO:calculate  time(s): %f\n", each * i * times
    }
}'
"""


def profile(runtime, s2l, l2s=0, s2s=0):
    return (
        f"API_END total_cycle:1\nGDMA SUMMARY : |dr[0] S2L:{s2l}|dr[1] L2S:{l2s}|dr[2] S2S:{s2s}|dr[3] L2L:0\n"
        f"flops: 1, runtime: {runtime}ms, ComputationAbility: 1T\n"
    )


def install(zoo):
    zoo.program("bmrt_test", BMRT_TEST)
    zoo.env["CALLS"] = str(zoo.write("calls", ""))


def calls(zoo):
    return (zoo.root / "calls").read_text().replace(f"{zoo.out}/", "").splitlines()


def deploy(stem, options=""):
    return f"model_deploy.py {options} --processor $(target) --model $(workdir)/{stem}.bmodel"
