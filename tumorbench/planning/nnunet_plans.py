"""Plans written in nnU-Net's format."""

from typing import Any

import numpy as np

from tumorbench.planning.architecture import Architecture
from tumorbench.planning.fingerprint import Fingerprint
from tumorbench.planning.planner import Plan, make_plan
from tumorbench.planning.preprocessing import is_ct


def nnunet_plans(name: str, fingerprint: Fingerprint, gpu_memory: float) -> dict[str, Any]:
    plans = {"2d": make_plan(fingerprint, 2, gpu_memory), "3d_fullres": make_plan(fingerprint, 3, gpu_memory)}
    transpose = list(plans["2d"].transpose)
    if plans["3d_fullres"].median_shape[0] == 1:
        del plans["3d_fullres"]
    intensities = "foreground_intensity_properties_per_channel"
    return {
        "dataset_name": name,
        "plans_name": "nnUNetPlans",
        "original_median_spacing_after_transp": np.median(fingerprint.spacings, 0)[transpose].tolist(),
        "original_median_shape_after_transp": [round(n) for n in np.median(fingerprint.shapes, 0)[transpose]],
        "image_reader_writer": "SimpleITKIO",
        "transpose_forward": transpose,
        "transpose_backward": np.argsort(transpose).tolist(),
        "configurations": {key: _configuration(key, plan, fingerprint) for key, plan in plans.items()},
        "experiment_planner_used": "ExperimentPlanner",
        "label_manager": "LabelManager",
        intensities: fingerprint.in_nnunet_form()[intensities],
    }


def _configuration(key: str, plan: Plan, fingerprint: Fingerprint) -> dict[str, Any]:
    resampling: dict[str, Any] = {}
    for what, order in (("data", 3), ("seg", 1), ("probabilities", 1)):
        options = {"is_seg": what == "seg", "order": order, "order_z": 0, "force_separate_z": None}
        resampling |= {
            f"resampling_fn_{what}": "resample_data_or_seg_to_shape",
            f"resampling_fn_{what}_kwargs": options,
        }
    ct = [is_ct(name) for name in fingerprint.channels]
    return {
        "data_identifier": f"nnUNetPlans_{key}",
        "preprocessor_name": "DefaultPreprocessor",
        "batch_size": plan.batch,
        "patch_size": list(plan.patch),
        "median_image_size_in_voxels": list(plan.median_shape),
        "spacing": list(plan.spacing),
        "normalization_schemes": ["CTNormalization" if flag else "ZScoreNormalization" for flag in ct],
        "use_mask_for_norm": [plan.masked and not flag for flag in ct],
        **resampling,
        "architecture": nnunet_architecture(plan.architecture),
        "batch_dice": plan.batch_dice,
    }


def nnunet_architecture(architecture: Architecture) -> dict[str, Any]:
    plain, dimensions = architecture.plain(), architecture.dimensions
    return {
        "network_class_name": "dynamic_network_architectures.architectures.unet.PlainConvUNet",
        "arch_kwargs": {
            "n_stages": len(architecture.features),
            "features_per_stage": plain["features"],
            "conv_op": f"torch.nn.modules.conv.Conv{dimensions}d",
            "kernel_sizes": plain["kernels"],
            "strides": plain["strides"],
            "n_conv_per_stage": plain["encoder_convs"],
            "n_conv_per_stage_decoder": plain["decoder_convs"],
            "conv_bias": True,
            "norm_op": f"torch.nn.modules.instancenorm.InstanceNorm{dimensions}d",
            "norm_op_kwargs": {"eps": 1e-5, "affine": True},
            "dropout_op": None,
            "dropout_op_kwargs": None,
            "nonlin": "torch.nn.LeakyReLU",
            "nonlin_kwargs": {"inplace": True},
        },
        "_kw_requires_import": ["conv_op", "norm_op", "dropout_op", "nonlin"],
    }
