export { type MetricsOptions, type MetricsSource, registerMetrics } from '../gateway/metrics/register.js';
