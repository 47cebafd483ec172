#!/bin/sh
# Slurm's TaskProlog. One user can have two jobs on a node, so each task names its own.
echo "export FI_UET_DEVICE=shared"
echo "export FI_UET_JOB_ID=$((SLURM_JOB_ID % 0xFFFFFF))"
