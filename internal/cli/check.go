package cli

import (
	"github.com/spf13/cobra"

	"github.com/ovsagentd/ovsagentd/internal/daemon"
)

func (a *app) checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check",
		Short: "Check that the daemon can run on this host, changing nothing",
		Long: "Check reads the configuration, the switch and the control plane, names every obstacle and what to do about it,\n" +
			"and exits 1 if there is any. It is safe beside a running agent, be that Neutron's or ovsagentd.",
		Example: "  ovsagentd check --config-file /etc/neutron/neutron.conf \\\n" +
			"    --config-file /etc/neutron/plugins/ml2/openvswitch_agent.ini",
		Args: cobra.NoArgs,
	}
	takeover := cmd.Flags().Bool("takeover", false, "judge the host as 'run --takeover' would")
	out := addOutputFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		var report daemon.Report
		if cfg, err := a.loadConfig(); err != nil {
			report = daemon.Unreadable(err)
		} else {
			report = daemon.Check(cmd.Context(), cfg, *takeover, a.checkDaemonLog(cfg))
		}
		if err := a.print(out, report, func(t *table) { fillReport(t, report) }); err != nil || report.OK {
			return err
		}
		return errReported
	}
	return cmd
}

func fillReport(t *table, r daemon.Report) {
	obstacles := 0
	for _, f := range r.Findings {
		t.row(f.Result, f.Subject, f.Message)
		if f.Result == daemon.Obstacle {
			obstacles++
		}
	}
	t.linef("")
	switch obstacles {
	case 0:
		t.linef("ovsagentd can run on this host. Nothing was changed.")
	case 1:
		t.linef("1 obstacle. Nothing was changed.")
	default:
		t.linef("%d obstacles. Nothing was changed.", obstacles)
	}
}
