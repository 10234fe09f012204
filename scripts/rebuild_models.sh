#!/usr/bin/env bash
# Rebuilds the shipped models, or those named, and with the first also the predicted phases.
# Run it again after a kill and it resumes.
#
#     scripts/rebuild_models.sh DATA_FOLDER [site-irnet-mp] [irnet-mp] [expt]
#
# docs/training.md says what DATA_FOLDER holds.
set -euo pipefail
data=$(realpath "$1")
shift
cd "$(dirname "$0")/.."
mp="Trained on Materials Project, November 2023 (Jain et al., APL Materials 1, 011002, 2013; CC BY 4.0)."
taught="$mp
Also on model-labelled data, not DFT: candidates relaxed with the force field Nequix-OAM (Koker, Kotak and
Smidt, arXiv 2508.16067 and 2601.07742; MIT licence), which was trained on OMat24, sAlex and MPtrj.
They hold no composition of WBM, of the measurements or of OQMD's ABO3 perovskites."

# pretrain NAME ARGUMENTS: unless runs/NAME is finished. The first data set is always Materials Project.
pretrain() {
  [ -e "runs/$1/model.json" ] || train pretrain "$data/mp.parquet" "${@:2}" -o "runs/$1" \
    --energy-scale mp2020 --exclude "$data/expt_kim2017.csv" --precision bfloat16
}

# label MODEL N_BATCHES: the model chooses the candidates of the batches that runs/labels still lacks.
label() {
  python -m scripts.make_labels "$data" runs/labels "$1" "$2"
}

site-irnet-mp() {
  local split=(--test-fraction 0.03 --validation-fraction 0.025)
  [ -e runs/round-1/model.json ] || label site-irnet-mp 125
  pretrain round-1 runs/labels --arch site-irnet --widths 160x5 "${split[@]}" --weight 1.2 --weight 1 \
    --epochs 6 --batch-size 3072
  [ -e runs/round-2/model.json ] || label runs/round-1 200
  pretrain round-2 runs/labels --from runs/round-1 "${split[@]}" --weight 2.8 --weight 1 \
    --epochs 5 --batch-size 4096 --learning-rate 0.004
  if [ ! -e runs/round-3/model.json ]; then
    label runs/round-2 330
    python -m scripts.build_competitors runs/searches
    python -m scripts.labels_from_searches "$data" runs/labels runs/searches/binaries.parquet
  fi
  pretrain round-3 runs/labels --from runs/round-2 --widths 160x4 "${split[@]}" --weight 4 --weight 1 \
    --epochs 6 --batch-size 6144 --learning-rate 0.004
  label runs/round-3 530
  pretrain site-irnet-mp runs/labels --from runs/round-3 "${split[@]}" --weight 5 --weight 1 \
    --epochs 5 --batch-size 6144 --learning-rate 0.003 --note "$taught"
}

irnet-mp() {
  local split=(--test-fraction 0.04 --validation-fraction 0.02)
  pretrain irnet-dft "${split[@]}" --optimizer muon --epochs 16 --batch-size 2048 --learning-rate 0.003 --note "$mp"
  label site-irnet-mp 530
  pretrain irnet-round-1 runs/labels --from runs/irnet-dft "${split[@]}" --epochs 1 --batch-size 512 --learning-rate 0.0005
  pretrain irnet-round-2 runs/labels --from runs/irnet-round-1 "${split[@]}" \
    --epochs 2 --batch-size 1024 --learning-rate 0.0007
  pretrain irnet-mp runs/labels --from runs/irnet-round-2 "${split[@]}" --weight 3 --weight 1 \
    --epochs 1 --batch-size 2048 --learning-rate 0.0007 --note "$taught"
}

expt() {
  [ -e runs/expt/model.json ] || train finetune "$data/expt_kim2017.csv" --structures "$data/mp.parquet" \
    --id-column mpid --target "e_form expt" --energy-scale experiment --from site-irnet-mp -o runs/expt --folds 5 \
    --note "Fine-tuned on measured enthalpies (Kim et al., Sci. Data 4, 170162, 2017)."
}

[ $# -gt 0 ] || set -- site-irnet-mp irnet-mp expt
for name; do
  "$name"
  mkdir -p "train/weights/$name"
  cp "runs/$name"/{model.json,weights.npz,seen.npz,CARD.md,learning_curve.csv} "train/weights/$name"
done
