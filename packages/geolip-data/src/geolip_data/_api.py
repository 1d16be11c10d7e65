"""The package's public names. Importing them imports torch."""

from geolip_data.core.dataset import Dataset
from geolip_data.core.errors import DataError
from geolip_data.core.split import Batch, Split
from geolip_data.corpus import load_corpus
from geolip_data.images.inputs import read_images
from geolip_data.images.transforms import augment, normalize
from geolip_data.loading import load_images, load_sequences, load_text
from geolip_data.sources.builtin import NAMES as BUILT_IN
