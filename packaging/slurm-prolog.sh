#!/bin/sh
# Slurm's Prolog: grants the job its ID on this node's shared NIC. Slurm sets no PATH.
exec '@bindir@/uetctl' job add $((SLURM_JOB_ID % 0xFFFFFF)) --user "$SLURM_JOB_UID"
