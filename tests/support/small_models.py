"""Small models of well-known kinds, each with a function that gives its loss."""

import torch
import torch.nn.functional as F
import transformers
from torch import nn

_DECODER = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=1, vocab_size=31)
_DECODER |= dict(num_attention_heads=4, num_key_value_heads=2)


def _tokens():
    return torch.randint(31, (2, 6))


def llama():
    tokens = _tokens()
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(**_DECODER, use_cache=False))
    return model, {"input_ids": tokens, "labels": tokens}


def mixtral():
    config, tokens = transformers.MixtralConfig(**_DECODER, num_local_experts=4, use_cache=False), _tokens()
    # Only in this type are the experts traced as PyTorch's grouped product.
    return transformers.MixtralForCausalLM(config).bfloat16(), {"input_ids": tokens, "labels": tokens}


def t5():
    sizes = dict(d_model=16, d_kv=4, d_ff=24, num_layers=1, num_heads=2, vocab_size=31)
    config = transformers.T5Config(**sizes, dropout_rate=0.0, decoder_start_token_id=0, use_cache=False)
    return transformers.T5ForConditionalGeneration(config), {"input_ids": _tokens(), "labels": _tokens()}


def whisper():
    sizes = {f"{side}_{name}": n for side in ("encoder", "decoder") for name, n in _WHISPER.items()}
    ids = {f"{name}_token_id": 0 for name in ("pad", "bos", "eos", "decoder_start")}
    lengths = dict(max_source_positions=5, max_target_positions=8, num_mel_bins=4, vocab_size=31, d_model=16)
    model = transformers.WhisperForConditionalGeneration(
        transformers.WhisperConfig(**sizes, **ids, **lengths, use_cache=False)
    )
    return model, {"input_features": torch.randn(2, 4, 10), "labels": _tokens()}


_WHISPER = {"layers": 1, "attention_heads": 2, "ffn_dim": 24}


def vit():
    sizes = dict(hidden_size=16, intermediate_size=24, num_hidden_layers=1, num_attention_heads=2)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes, image_size=8, patch_size=4))
    return model, {"pixel_values": torch.randn(2, 3, 8, 8), "labels": torch.tensor([0, 1])}


class _UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(nn.Conv2d(3, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.Conv2d(4, 8, 3, 2, 1), nn.GroupNorm(2, 8), nn.SiLU())
        self.up = nn.Sequential(nn.ConvTranspose2d(8, 4, 2, 2), nn.Upsample(scale_factor=2))
        self.last = nn.Sequential(nn.Conv2d(8, 2, 3, padding=1, groups=2), nn.Upsample(12, mode="bilinear"))

    def forward(self, images, labels):
        fine = self.first(images)
        logits = self.last(torch.cat([fine, self.up(self.down(fine))], 1))
        return {"loss": F.cross_entropy(logits, labels)}


def unet():
    return _UNet(), {"images": torch.randn(2, 3, 8, 8), "labels": torch.randint(2, (2, 12, 12))}


MODELS = {make.__name__: make for make in (llama, mixtral, t5, whisper, vit, unet)}


def loss_and_gradients(model, function, inputs):
    model.zero_grad()
    loss = function(**inputs)["loss"]
    loss.backward()
    return loss.detach(), {name: p.grad.clone() for name, p in model.named_parameters() if p.grad is not None}
