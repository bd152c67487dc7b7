// Preloaded, this has lavapipe claim the compute units of a large AMD GPU. ggml's
// Vulkan backend then splits K, as it does on real hardware.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

struct extension {
	char name[256];
	uint32_t version;
};

// VkPhysicalDeviceShaderCoreProperties2AMD. Every struct of a chain starts as it does.
enum { core_properties_type = 1000227000 };
struct core_properties {
	int32_t type;
	struct core_properties *next;
	uint32_t features, compute_units;
};

static void *loader(const char *name) { return dlsym(dlopen("libvulkan.so.1", RTLD_LAZY), name); }

static int list_extensions(void *device, const char *layer, uint32_t *count, struct extension *out) {
	__typeof__(list_extensions) *original = loader("vkEnumerateDeviceExtensionProperties");
	if (out) {
		*out++ = (struct extension){"VK_AMD_shader_core_properties2", 1};
		--*count;
	}
	int status = original(device, layer, count, out);
	++*count;
	return status;
}

static void describe_device(void *device, struct core_properties *link) {
	__typeof__(describe_device) *original = loader("vkGetPhysicalDeviceProperties2");
	original(device, link);
	while (link && link->type != core_properties_type) {
		link = link->next;
	}
	if (link) {
		link->compute_units = 128;
	}
}

void *vkGetInstanceProcAddr(void *instance, const char *name) {
	if (strcmp(name, "vkEnumerateDeviceExtensionProperties") == 0) {
		return list_extensions;
	}
	if (strcmp(name, "vkGetPhysicalDeviceProperties2") == 0) {
		return describe_device;
	}
	__typeof__(vkGetInstanceProcAddr) *original = loader("vkGetInstanceProcAddr");
	return original(instance, name);
}
