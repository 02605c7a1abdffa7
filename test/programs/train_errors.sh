# shellcheck shell=bash
# The demo copes with missing data, and reports bad data, options and results.
# shellcheck source=test/programs/common.sh
source "${top_srcdir:?}/test/programs/common.sh"

need_train
data=$small_data

steps=${SANITIZER:+2}
exits 0 launch 2 "$train" --data "$data" --epochs 1 --steps "${steps:-64}"
says_once "$out" "GENERATED images, since Fashion-MNIST is not in $data"
[[ -n $SANITIZER ]] || check check_train.py accuracy 70

exits 1 singleton "$train" --bits 16
says_once "$err" "train: --bits must be 8 or 32"

while read -r flaw message; do
    write_data "$flaw"
    exits 1 singleton "$train" --data "$data"
    says_once "$err" "train: $data/$message"
done <<'EOF'
text      train-images-idx3-ubyte.gz: not an IDX file of images
huge      train-images-idx3-ubyte.gz: the number of items is not from 1 to
shape     train-images-idx3-ubyte.gz: the images are not 28 x 28
cut       train-images-idx3-ubyte.gz: the file is cut short
checksum  train-images-idx3-ubyte.gz: the compressed data is corrupt
extra     train-images-idx3-ubyte.gz: there is more data than the header says
count     train-labels-idx1-ubyte.gz: there is not one label for each image
label     train-labels-idx1-ubyte.gz: a label is not from 0 to 9
missing   t10k-labels-idx1-ubyte.gz: No such file or directory
EOF

write_data good
exits 1 launch 3 "$train" --epochs 0
says_once "$err" "--epochs needs a whole number from 1"
exits 1 singleton "$train" --fast
says_once "$err" "unknown option --fast"
exits 1 singleton "$train" --data "$data" --batch 1000
says_once "$err" "--batch exceeds the training images"
exits 1 singleton "$train" --data "$data" --trace "$scratch/no/trace.json"
says_once "$err" "cannot write the timeline $scratch/no/"

exits 1 launch 2 "$top_builddir/test/programs/faulty_train" --data "$data" \
    --epochs 1 --steps 1
says_once "$err" "the weights differ between ranks"
